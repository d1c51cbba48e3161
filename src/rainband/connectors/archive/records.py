"""Any plain records as rows: JSON for SQL to read, and more if that would not give them back."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import msgspec

from rainband.connectors.encoding import as_json
from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.state import plain

Row = tuple[Any, ...]
"""`value`, `exact`, `error` and `silence`."""

_EVENT_MODULES = ("rainband.connectors.posts.post", "rainband.connectors.feeds.edit")


def as_row(record: object, error: str | None = None) -> Row:
    """With an `error`, it is what a source could not decode."""
    value = None
    with suppress(TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        value = as_json(record).decode()
        if repr(msgspec.json.decode(value)) == repr(record):  # Equal values may differ in type.
            return value, None, error, None
    return value, plain.dump(record), error, None


def as_frame(rows: list[Row]) -> Any:
    pl = import_module("polars")
    schema = {"value": pl.String, "exact": pl.Binary, "error": pl.String, "silence": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def records_in(frame: Any, reject: Reject) -> list[Any]:
    for module in _EVENT_MODULES:  # A program that reads only an archive has not imported them.
        if frame["exact"].bin.contains(module.encode()).any():
            import_module(module)
    records = []
    for value, exact, error in frame.select("value", "exact", "error").iter_rows():
        record = msgspec.json.decode(value) if exact is None else _rebuilt(exact)
        if error is None:
            records.append(record)
        else:
            reject(record, error)
    return records


def _rebuilt(exact: bytes) -> Any:
    try:
        return plain.load(exact)
    except UsageError as error:  # It speaks of a state, and a new one would not help.
        problem = str(error).replace("The state", "The archive").partition(": ")[0].rstrip(".")
        raise UsageError(f"{problem}: import or define that class as it was then.") from None
