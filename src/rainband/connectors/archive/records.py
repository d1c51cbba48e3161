"""Any plain records as rows: JSON for SQL to read, and more if that would not give them back."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import msgspec

from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.serialization import as_json
from rainband.state import plain

Row = tuple[Any, ...]
"""`value`, `exact`, `error`, four columns that are for posts, and `silence`."""

_POSTS = "rainband.connectors.posts.post"
_EVENT_MODULES = (_POSTS, "rainband.connectors.feeds.edit")
_DELETION_KEYS = {"post_id": "post_id", "author": "author", "repost_of": "post_id"}
"""Each column by which a deletion may name a post, with the column of the deletion."""


def as_row(record: object, error: str | None = None) -> Row:
    """With an `error`, it is what a source could not decode."""
    value = None
    with suppress(TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        value = as_json(record).decode()
        if repr(msgspec.json.decode(value)) == repr(record):  # Equal values may differ in type.
            return value, None, error, *_post_columns(record), None
    return value, plain.dump(record), error, *_post_columns(record), None


def as_df(rows: list[Row]) -> Any:
    pl = import_module("polars")
    schema = {"value": pl.String, "exact": pl.Binary, "error": pl.String}
    schema |= dict.fromkeys(_DELETION_KEYS, pl.String) | {
        "is_deletion": pl.Boolean,
        "silence": pl.Int64,
    }
    return pl.DataFrame(rows, schema, orient="row")


def records_in(frame: Any, reject: Reject) -> list[Any]:
    for module in _EVENT_MODULES:  # A program that reads only an archive has not imported them.
        if frame["exact"].bin.contains(module.encode()).any():
            import_module(module)
    records = []
    for value, exact, error in frame.select("value", "exact", "error").iter_rows():
        if value is None and exact is None:  # A post that was erased.
            continue
        record = msgspec.json.decode(value) if exact is None else _load_exact(exact)
        if error is None:
            records.append(record)
        else:
            reject(record, error)
    return records


def deletions_in(frame: Any) -> Any:
    return frame.filter("is_deletion").select("number", "post_id", "author")


def without_deleted(frame: Any, deletions: list[Any]) -> Any:
    """Empties the rows of posts that a later row deletes. With none, it is the same frame."""
    if not deletions:
        return frame
    pl = import_module("polars")
    posts, notices = frame.filter(~frame["is_deletion"]), pl.concat(deletions)
    matches = pl.concat(
        posts.select("number", name=own).join(notices.select(later="number", name=theirs), "name")
        for own, theirs in _DELETION_KEYS.items()
    )
    deleted = matches.filter(matches["number"] < matches["later"])["number"]
    if deleted.is_empty():
        return frame
    is_kept = ~frame["number"].is_in(deleted.implode())
    return frame.with_columns(
        pl.when(is_kept).then(name).alias(name) for name in ("value", "exact", *_DELETION_KEYS)
    )


def _post_columns(record: Any) -> tuple[Any, ...]:
    """`post_id`, `author`, `repost_of` and `is_deletion`. Other flows need not import posts."""
    if type(record).__module__ != _POSTS:
        return None, None, None, None
    if is_deletion := type(record).__name__ == "Deletion":
        names = None if record.author else record.id, record.author, None
    else:
        names = record.id, record.author, record.repost_of
    texts = (str(it).encode(errors="backslashreplace").decode() if it else None for it in names)
    return *texts, is_deletion


def _load_exact(exact: bytes) -> Any:
    try:
        return plain.load(exact)
    except UsageError as error:  # It speaks of a state, and a new one would not help.
        problem = str(error).replace("The state", "The archive").partition(": ")[0].rstrip(".")
        raise UsageError(f"{problem}: import or define that class as it was then.") from None
