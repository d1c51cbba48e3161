"""The kinds of file that a `FileSource` can read."""

from rainband.connectors.files.formats.delimited import CsvFormat
from rainband.connectors.files.formats.interface import PARQUET, Block, Format, Head, Layout
from rainband.connectors.files.formats.json_values import JsonFormat
from rainband.connectors.files.formats.lines import LineFormat
from rainband.connectors.files.formats.parquet import ParquetFormat

__all__ = [
    "PARQUET",
    "Block",
    "CsvFormat",
    "Format",
    "Head",
    "JsonFormat",
    "Layout",
    "LineFormat",
    "ParquetFormat",
]
