"""The operator that reads a source as typed frames."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rainband.flow.columns.schemas import SchemaLearner
from rainband.flow.operators.endpoints import Read
from rainband.flow.source import FrameDecoder, Reject

_MAX_PIECES = 8


@dataclass
class ReadColumns(Read):
    """Decodes a source's chunks to frames. A record that does not fit is a dead letter."""

    columns: frozenset[str] | None = None
    """The names that the flow may use, or None for all. Others may come as `pl.Null` columns."""
    learner: SchemaLearner = field(init=False, repr=False, compare=False)
    """Set by the runtime, which saves its schema with the state."""

    learns_schema = gives_columns = True
    min_batch_size, max_batch_size = 1, 1 << 18

    @property
    def projection(self) -> frozenset[str] | None:
        """The columns that are read. What cannot be read again is always checked in full."""
        return self.columns if self.source.skips_columns else None

    def parse_ahead(self, records: Any, threads: Executor) -> Any:
        """Begin to parse a chunk's records, and return what `decode` takes in their place."""
        decoder = self.source.frame_decoder(records, self.projection)
        return records if decoder is None else _ParsedAhead(records, decoder, threads)

    def widened(self, frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
        """Give a batch's earlier frames the columns and types that its last frame has."""
        names, dtypes = frames[-1].columns, frames[-1].dtypes
        return [
            frame
            if frame.columns == names and frame.dtypes == dtypes
            else ValuesDecoder(frame).decode(self.learner, self.error_handler.reject)
            for frame in frames
        ]

    @staticmethod
    def concat(frames: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(frames, rechunk=len(frames) > _MAX_PIECES)

    def _decode(self, records: Any, reject: Reject) -> pl.DataFrame:
        self.learner.columns = self.projection
        if isinstance(records, _ParsedAhead):
            decoder: FrameDecoder | None = records.decoder()
        else:
            decoder = self.source.frame_decoder(records, self.projection)
        if decoder is None:
            decoder = ValuesDecoder(self.source.decode(records, reject))
        frame: pl.DataFrame = decoder.decode(self.learner, reject)
        return frame


class ValuesDecoder(FrameDecoder):
    """Conforms records or a frame. `place` begins the reason of each dead letter."""

    def __init__(self, values: Any, place: Callable[[int], str] = lambda position: "") -> None:
        self._values = values if isinstance(values, list | pl.DataFrame) else list(values)
        self._place = place

    def decode(self, learner: SchemaLearner, reject: Reject) -> pl.DataFrame:
        values = self._values
        frame, refused = learner.conform(values)
        for position, reason in refused.items():
            record = values[position] if isinstance(values, list) else _row(values, position)
            reject(record, self._place(position) + reason)
        return frame


class StatelessDecoder(FrameDecoder):
    """Calls a `decode` that keeps no state and needs no learnt types, and so may run ahead."""

    def __init__(self, decode: Callable[[Reject], Any]) -> None:
        self._decode = decode
        self._rejected: list[tuple[object, str]] = []
        self._values: Any = None

    def parse_ahead(self) -> None:
        if self._values is None:
            self._values = self._decode(lambda *rejection: self._rejected.append(rejection))

    def decode(self, learner: SchemaLearner, reject: Reject) -> pl.DataFrame:
        self.parse_ahead()
        for record, reason in self._rejected:
            reject(record, reason)
        return ValuesDecoder(self._values).decode(learner, reject)


class _ParsedAhead:
    """A chunk's records, which a thread is parsing. Another process would get only the records."""

    def __init__(self, records: Any, decoder: FrameDecoder, threads: Executor) -> None:
        self._records, self._decoder = records, decoder
        self._parsing = threads.submit(decoder.parse_ahead)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._records), (self._records,)

    def __getitem__(self, position: int) -> Any:
        return self._records[position]

    def decoder(self) -> FrameDecoder:
        if not self._parsing.cancel():
            self._parsing.result()
        return self._decoder


def _row(frame: pl.DataFrame, position: int) -> dict[str, Any]:
    """Return a row without the columns that were not read."""
    return frame.slice(position, 1).select(pl.exclude(pl.Null)).row(0, named=True)
