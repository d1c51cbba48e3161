"""Records whose field `deleted` is an order, whatever else they hold."""

from collections.abc import Callable, Sequence

from rainband.connectors.files.text import BadRecord
from rainband.connectors.posts.columns import (
    OWN_COLUMNS,
    Record,
    as_author,
    as_text,
    find_columns,
    follow,
)
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.services import ReadTime

Reader = Callable[[Record], Sequence[Event | BadRecord]]

RECORDING = OWN_COLUMNS | {"repost_of", "deleted"}
"""The columns of a recording that has been made into a table."""

_YES = {"true", "1", "1.0", "yes", "t", "y"}
_NO = {"false", "0", "0.0", "no", "f", "n", "", "none", "nan"}


def heeding_deletions(names: Sequence[str], read_time: ReadTime, otherwise: Reader) -> Reader:
    if (flag := next((name for name in names if name.casefold() == "deleted"), None)) is None:
        return otherwise
    paths = find_columns(names, {})
    of_an_author = {flag, *(paths[role][0] for role in paths.keys() & {"author", "time", "feed"})}

    def read(record: Record) -> Sequence[Event | BadRecord]:
        if (answer := str(record[flag]).strip().casefold()) in _NO:
            return otherwise(record)
        if answer not in _YES:
            return [BadRecord(f"its {flag!r} is neither true nor false")]
        posts = [each for each in otherwise(record) if isinstance(each, Post) and each.id]
        if posts:
            return [Deletion(post.id, post.time) for post in posts]
        values = {role: follow(record, *path) for role, path in paths.items()}
        time = read_time(values.get("time"))
        if post_id := (as_text(values.get("id")) or "").strip():
            return [Deletion(post_id, time)]
        # Any other detail suggests that one post was meant, not all that its author wrote.
        is_bare = all(record[name] in (None, "") for name in names if name not in of_an_author)
        if is_bare and (author := (as_author(values.get("author")) or "").strip()):
            return [Deletion("", time, author)]
        return [BadRecord("a deletion needs the post's id, or else an author and nothing more")]

    return read
