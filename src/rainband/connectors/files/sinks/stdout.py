"""The sink for standard output."""

import re
import sys
from typing import TYPE_CHECKING, Any

from rainband.connectors.files.sinks.atomic import wrap_write_errors
from rainband.connectors.files.sinks.encoders import RowEncoder
from rainband.core.errors import OutputClosedError
from rainband.flow.sink import Parcel, Sink

if TYPE_CHECKING:
    import polars as pl

STANDARD_OUTPUT = "-"
# Control characters other than tab and newline, and bidirectional overrides.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class StdoutSink(Sink[Any]):
    is_immediate = True
    is_local = True
    accepts_dataframes = True

    def __init__(self, encoder: RowEncoder) -> None:
        self._encoder = encoder

    def prepare(self, row: Any) -> Any:
        return self._encoder.prepare(row)

    def prepare_batch(self, rows: list[Any]) -> list[Any] | None:
        return self._encoder.prepare_batch(rows)

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        return self._encoder.prepare_dataframe(df)

    def write(self, parcel: Parcel) -> None:
        print_lines(self._encoder.join(parcel.rows))


def print_lines(lines: bytes) -> None:
    """Print the lines. On a terminal, control characters are escaped as in JSON."""
    if sys.stdout.isatty():
        lines = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", lines.decode()).encode()
    with wrap_write_errors("Standard output"):
        try:
            # A notebook's standard output takes only text.
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.flush()
                sys.stdout.buffer.write(lines)
            else:
                sys.stdout.write(lines.decode())
            sys.stdout.flush()
        except BrokenPipeError:
            raise OutputClosedError from None
