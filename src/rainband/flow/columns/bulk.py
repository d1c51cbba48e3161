"""Decodes lines of text to a frame: the regular lines in bulk, and the others one by one.

The result is always that of parsing every line tolerantly and conforming the records in order.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from operator import itemgetter
from typing import Any, NamedTuple

import polars as pl

from rainband.flow.columns.scanning.templates import Template
from rainband.flow.columns.schemas import SchemaLearner
from rainband.flow.columns.state import load_frame
from rainband.flow.lines import BadLine, Lines, NumberedRecord
from rainband.flow.source import FrameDecoder, Reject

MIN_BULK_BYTES = 128 << 10
"""Below this size, starting Polars' readers costs more than they save."""
MIN_SCANNED_BYTES = 16 << 20
"""A process loads the scanner, and may have to compile it, only after this much text."""
_MAX_IRREGULAR_SHARE = 0.5


class RegularRows(NamedTuple):
    """The result of a bulk parser: a row for each line that it is sure about."""

    frame: pl.DataFrame
    indexes: pl.Series | None = None
    """The index of each row's line, or None if every line is a row."""
    irregular: Sequence[range] = ()
    """The other lines. Each span begins and ends between two records."""

    def without(self, is_irregular: pl.Series) -> "RegularRows":
        """Leave more rows to the tolerant parser."""
        if not is_irregular.any():
            return self
        indexes = self.line_indexes()
        spans = [range(index, index + 1) for index in indexes.filter(is_irregular)]
        is_kept = ~is_irregular
        return RegularRows(
            self.frame.filter(is_kept), indexes.filter(is_kept), merged([*self.irregular, *spans])
        )

    def line_indexes(self) -> pl.Series:
        if self.indexes is None:
            return pl.int_range(len(self.frame), dtype=pl.UInt32, eager=True)
        return self.indexes


class BulkDecoder(FrameDecoder):
    """A subclass gives the bulk parser. `head_types` were learnt from the start of the file."""

    _bytes_in_process = 0

    def __init__(
        self,
        text: Lines,
        columns: frozenset[str] | None,
        declared: Mapping[str, pl.DataType] | None,
        head_types: bytes | None = None,
    ) -> None:
        self._declared = declared or {}
        self._text, self._columns, self._head_types = text, columns, head_types
        self._regular: RegularRows | None = None
        self._is_parsed = False

    def parse_ahead(self) -> None:
        text = self._text
        if not self._is_parsed and text.is_line_based and len(text.content) >= MIN_BULK_BYTES:
            self._regular = self._scan() or self._read()
        self._is_parsed = True

    def decode(self, learner: SchemaLearner, reject: Reject) -> pl.DataFrame:
        self.parse_ahead()
        if self._head_types:
            learner.adopt(load_types(self._head_types))
        bad: list[BadLine] = []
        regular = self._regular and self._with_types(self._regular, learner)
        frame = self._merge(regular, learner, bad) if regular else None
        if frame is None:
            bad.clear()
            frame, _ = self._conform(list(self._text.parse(None, bad)), learner, bad)
        for line in sorted(bad, key=itemgetter(0)):
            self._text.reject(reject, line)
        return frame

    def _scan(self) -> RegularRows | None:
        BulkDecoder._bytes_in_process += len(self._text.content)
        # Storm's workers are not sent the scanner, since Numba is large.
        if self._bytes_in_process < MIN_SCANNED_BYTES or not _has_scanner():
            return None
        if not (template := self._template()):
            return None
        from rainband.flow.columns.scanning.scanner import scan

        if not (scanned := scan(self._text.content, template)):
            return None
        frame, irregular = scanned
        if not self._text.has_line_count(lines := len(frame) + len(irregular)):
            return None
        if not irregular:
            return RegularRows(frame)
        indexes = pl.repeat(True, lines, eager=True).scatter(irregular, False).arg_true()
        return RegularRows(frame, indexes, merged(range(n, n + 1) for n in irregular))

    def _read(self) -> RegularRows | None:
        try:
            return self._parse_regular()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None

    @abstractmethod
    def _template(self) -> Template | None:
        """Return the shape of the usual line, or None if it does not suit the scanner."""

    @abstractmethod
    def _parse_regular(self) -> RegularRows | None:
        """Parse the regular lines, or return None if that would not pay."""

    def _with_types(self, regular: RegularRows, learner: SchemaLearner) -> RegularRows | None:
        """Finish the parsing that depends on the learnt types."""
        return regular

    def _values(self, records: list[NumberedRecord], learner: SchemaLearner) -> list[Any]:
        """Do for single records what `_with_types` does for rows."""
        return list(map(itemgetter(2), records))

    def _is_wanted(self, name: str) -> bool:
        return self._columns is None or name in self._columns

    def _merge(
        self, regular: RegularRows, learner: SchemaLearner, bad: list[BadLine]
    ) -> pl.DataFrame | None:
        """Conform both kinds of line apart. Return None if their order could affect a type."""
        if not learner.knows(regular.frame):
            return None
        records = [record for span in regular.irregular for record in self._text.parse(span, bad)]
        if records:
            trial = learner.copy()
            trial.conform(self._values(records, trial))
            if trial.schema is not learner.schema:
                return None
            others, other_indexes = self._conform(records, learner, bad)
        frame, refused = learner.conform(regular.frame)
        if not (refused or records):
            return frame
        indexes = regular.line_indexes()
        for index, reason in zip(indexes.gather(list(refused)), refused.values(), strict=True):
            bad.append((index, self._text.lines[index], reason))
        if not (records and other_indexes):
            return frame
        kept = indexes.clone().scatter(list(refused), None).drop_nulls() if refused else indexes
        order = pl.concat([kept, pl.Series(other_indexes, dtype=kept.dtype)]).arg_sort()
        return pl.concat([frame, others])[order]

    def _conform(
        self, records: list[NumberedRecord], learner: SchemaLearner, bad: list[BadLine]
    ) -> tuple[pl.DataFrame, list[int]]:
        """Return a frame of the records that fit, and the indexes of their lines."""
        frame, refused = learner.conform(self._values(records, learner))
        bad += [(*records[position][:2], reason) for position, reason in refused.items()]
        return frame, [record[0] for at, record in enumerate(records) if at not in refused]


def read_matching(
    text: Lines, pattern: str, read: Callable[[bytes], pl.DataFrame]
) -> RegularRows | None:
    """Parse with `read` the lines that match the pattern, or return None if too few do."""
    whole = rf"\A(?:(?:{pattern})(?:\r?\n|\z))*\z"
    if _as_text([text.content]).str.contains(whole).item():
        frame = read(text.content)
        if text.has_line_count(len(frame)):
            return RegularRows(frame)
    lines = text.lines
    is_irregular = ~_as_text(lines).str.contains(rf"\A(?:{pattern})\z").fill_null(False)
    if is_irregular.sum() > len(lines) * _MAX_IRREGULAR_SHARE:
        return None
    spans = merged(map(text.span_of, is_irregular.arg_true()))
    regular: list[bytes] = []
    begin = 0
    for span in (*spans, range(len(lines), 0)):
        regular += lines[begin : span.start]
        begin = span.stop
    if not regular:
        return None
    is_irregular.scatter([index for span in spans for index in span], True)
    return RegularRows(read(b"\n".join(regular)), (~is_irregular).arg_true(), spans)


def merged(spans: Iterable[range]) -> list[range]:
    """Sort the spans, and join those that touch."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


@lru_cache
def _has_scanner() -> bool:
    return find_spec("rainband.flow.columns.scanning.scanner") is not None


@lru_cache(maxsize=16)
def load_types(content: bytes) -> pl.Schema:
    return load_frame(content).schema


def _as_text(pieces: Sequence[bytes]) -> pl.Series:
    """Return a column of text, with null for invalid UTF-8."""
    return pl.Series(pieces, dtype=pl.Binary).cast(pl.String, strict=False)
