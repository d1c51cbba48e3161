"""Converts records to and from archive rows.

`value` holds a record as JSON, for SQL. If JSON would change the record, `exact` also holds it
in the state's codec.
"""

from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

import msgspec

from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.serialization import as_json
from rainband.state import plain

Row = tuple[Any, ...]
"""`value`, `exact`, `error`, the four `post_columns`, and `silence` (the idle time)."""

_POST_MODULE = "rainband.connectors.posts.post"
_EVENT_MODULES = (_POST_MODULE, "rainband.connectors.feeds.edit")
POST_NAMES = ("post_id", "author", "repost_of")
"""The columns by which a deletion finds a post."""


def as_row(record: object, error: str | None = None) -> Row:
    """Return a record's row. With `error`, the record is input that the source failed to decode."""
    value = None
    with suppress(TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        value = as_json(record).decode()
        if repr(msgspec.json.decode(value)) == repr(record):  # Equal values may differ in type.
            return value, None, error, *post_columns(record), None
    return value, plain.dump(record), error, *post_columns(record), None


def as_df(rows: list[Row]) -> Any:
    pl = import_module("polars")
    schema = {"value": pl.String, "exact": pl.Binary, "error": pl.String}
    schema |= dict.fromkeys(POST_NAMES, pl.String) | {
        "is_deletion": pl.Boolean,
        "silence": pl.Int64,
    }
    return pl.DataFrame(rows, schema, orient="row")


def blanked(df: Any, is_erased: Any) -> Any:
    pl = import_module("polars")
    names = ("value", "exact", *POST_NAMES)
    return df.with_columns(pl.when(~is_erased).then(name).alias(name) for name in names)


def records_in(df: Any, reject: Reject) -> list[Any]:
    for module in _EVENT_MODULES:  # The program may not have imported these classes.
        if df["exact"].bin.contains(module.encode()).any():
            import_module(module)
    records = []
    for value, exact, error in df.select("value", "exact", "error").iter_rows():
        if value is None and exact is None:  # A post that was erased.
            continue
        record = msgspec.json.decode(value) if exact is None else _load_exact(exact)
        if error is None:
            records.append(record)
        else:
            reject(record, error)
    return records


def post_columns(record: Any) -> tuple[Any, ...]:
    """Return `post_id`, `author`, `repost_of` and `is_deletion`.

    Types are compared by name, so that flows without posts need not import them.
    """
    if type(record).__module__ != _POST_MODULE:
        return None, None, None, None
    if is_deletion := type(record).__name__ == "Deletion":
        names = None if record.author else record.id, record.author, None
    else:
        names = record.id, record.author, record.repost_of
    texts = (
        str(name).encode(errors="backslashreplace").decode() if name else None for name in names
    )
    return *texts, is_deletion


def secs_in(df: Any) -> Any:
    """Return the Unix times of rows that all hold a post or a deletion."""
    pl = import_module("polars")
    import_module(_POST_MODULE)
    return pl.Series([event_secs(_load_exact(exact)) for exact in df["exact"]], dtype=pl.Float64)


def event_secs(event: Any) -> float | None:
    """Return the Unix time of a post or a deletion. A time without a zone is in UTC."""
    if not isinstance(time := event.time, datetime):
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _load_exact(exact: bytes) -> Any:
    try:
        return plain.load(exact)
    except UsageError as error:  # The message advises a new state, which would not help here.
        problem = str(error).replace("The state", "The archive").partition(": ")[0].rstrip(".")
        raise UsageError(f"{problem}: import or define that class as it was then.") from None
