"""The operator that reads a source as typed frames."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rainband.flow.columns.schemas import SchemaLearner
from rainband.flow.operators.endpoints import Read


@dataclass
class ReadColumns(Read):
    """Decodes a source's chunks to frames. A record that does not fit is a dead letter."""

    columns: frozenset[str] | None = None
    """The names that the flow may use, or None for all. Others may come as columns of nulls."""

    min_batch_size, max_batch_size = 1, 1 << 18

    learner: SchemaLearner = field(init=False, repr=False, compare=False)
    """Set by the runtime, which saves its schema with the state."""

    def decode(self, records: Any) -> pl.DataFrame:
        values = super().decode(records)
        frame, refused = self.learner.conform(values)
        for position, reason in refused.items():
            is_list = isinstance(values, list)
            self.error_handler.reject(
                values[position] if is_list else values.row(position, named=True), reason
            )
            if len(frame):
                self.error_handler.succeeded()
        return frame
