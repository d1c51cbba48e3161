"""Reads a source as typed frames, as a flow with column steps would."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import polars as pl

from rainband.connectors import Reading
from rainband.flow.columns.reading import ReadColumns
from rainband.flow.columns.schemas import SchemaLearner, concat
from rainband.flow.operators.error_handler import ErrorHandler, ErrorReport
from rainband.flow.source import FrameRequest


class Typed(NamedTuple):
    frame: pl.DataFrame
    dead_letters: list[tuple[object, str]]


def decode_typed(source, chunks, columns=None):
    """Return what the source's chunks of records decode to."""
    operator, report = ReadColumns(source, columns), ErrorReport()
    operator.learner = SchemaLearner(source.schema)
    operator.error_handler = ErrorHandler("read", "read", report)
    with ThreadPoolExecutor(1) as threads:
        frames = [operator.decode(operator.parse_ahead(records, threads)) for records in chunks]
    return Typed(concat(frames), [(letter.record, letter.error) for letter in report.dead_letters])


def read_typed(source, length=10**6, columns=None, position=None):
    columns = None if columns is None else frozenset(columns)
    reading = Reading(position, length, frames=FrameRequest(columns, 1 << 20), is_in_process=True)
    chunks = (chunk.records for chunk in source.read(reading) if chunk.length != 0)
    return decode_typed(source, chunks, columns)
