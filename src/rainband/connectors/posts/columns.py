"""Maps records of no known service to posts, by the usual names of their columns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import methodcaller
from typing import Any

from rainband.connectors.posts.post import Post
from rainband.core.terminal import shortened
from rainband.formats.markup import unescape
from rainband.formats.text import BadRecord
from rainband.formats.times import time_getter

Record = Mapping[str, Any]

USUAL_NAMES = {
    "id": "id_str id tweet_id post_id status_id message_id comment_id uri guid",
    "text": """full_text text tweet_text post_text raw_content tweet content body message post
        headline title comment caption description summary texte texto testo tekst""",
    "time": """created_at tweet_created_at created_utc timestamp timestamp_utc timestamp_ms datetime
        published_at published pub_date publish_date posted_at created created_time time date ts
        date_created created_date tweet_date tweet_time tweet_posted_time post_date date_posted
        posted utc_date datum fecha""",
    "author": """author screen_name user_screen_name username author_username handle author_handle
        user account from_user author_id user_id author_name autor auteur autore twitter_handle
        twitter_username twitter_user author_screen_name tweet_author posted_by""",
    "link": "link url permalink tweet_url",
    "language": "language lang",
    "feed": "feed",
    "repost_of": "repost_of retweeted_id retweeted_status_id referenced_tweets.retweeted.id",
    "label": "",
}
OWN_COLUMNS = frozenset({"id", "time", "author", "text", "feed", "link", "language"})
"""A record with all these columns is a recorded post or an RSS entry, with unescaped text."""

_FOOTERS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}
_ACCOUNT_NAME_KEYS = ("screen_name", "username", "acct", "handle", "name", "id_str", "id")


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    """Normalize a name, so that "Created At", "createdAt" and "created_at (UTC)" are equal."""
    return re.sub(r"\(.*\)|[\W_]", "", name).casefold()


_NORMALIZED_NAMES = {
    role: list(map(_normalize_name, names.split())) for role, names in USUAL_NAMES.items()
}


def find_columns(names: Iterable[str], chosen: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the path to the value of each role, such as "text", that these columns can fill.

    `chosen` has the column that the user named for a role, or "" for none.
    """
    names = list(names)
    by_normalized = {_normalize_name(name): name for name in reversed(names)}
    found = {}
    for role, usual in _NORMALIZED_NAMES.items():
        if (name := chosen.get(role)) is None:
            path = [by_normalized[candidate] for candidate in usual if candidate in by_normalized][
                :1
            ]
        elif not name:
            path = []
        elif name in names or _normalize_name(name) in by_normalized:
            path = [name if name in names else by_normalized[_normalize_name(name)]]
        else:
            path = name.split(".") if name.partition(".")[0] in names else []
        if path:
            found[role] = path
    return found


def record_reader(
    names: Sequence[str], chosen: Mapping[str, str], feed: str, read_time: Callable[[Any], Any]
) -> Callable[[Record], list[Post | BadRecord]]:
    """Return a function that maps a record with these columns to a post, whose id may be empty."""
    paths = find_columns(names, chosen)
    get_id, get_text, get_time, get_author, get_link, get_language, get_feed, *get_rest = (
        _getter(paths.get(role)) for role in USUAL_NAMES
    )
    by_normalized = {_normalize_name(name): name for name in reversed(names)}
    if "time" not in chosen:
        taken = {path[0] for path in paths.values()}
        usual = [by_normalized[name] for name in _NORMALIZED_NAMES["time"] if name in by_normalized]
        get_time = time_getter(usual, [name for name in names if name not in taken])
    other_texts = [
        by_normalized[n]
        for n in _NORMALIZED_NAMES["text"]
        if n in by_normalized and "text" not in chosen
    ]
    has_details = not paths.keys() <= {"id", "text", "time", "author"}
    is_escaped = not OWN_COLUMNS.issubset(names)

    def read(record: Record) -> list[Post | BadRecord]:
        text, post_id, author = get_text(record), get_id(record), get_author(record)
        if type(text) is not str or not text:
            texts = [as_text(value) for value in (text, *map(record.get, other_texts))]
            if not any(texts) and text != "":
                return [BadRecord(_missing_text_reason(text, names, "text" in paths))]
            if not (text := next(filter(None, texts), "")) and _is_footer(record):
                return []
        text = unescape(text) if is_escaped else text
        post_id = post_id.strip() if type(post_id) is str else as_text(post_id) or ""
        author = (author.strip() or None) if type(author) is str else as_author(author)
        time = read_time(get_time(record))
        if not has_details:
            return [Post(post_id, text, time, author, feed)]
        details = (as_text(get(record)) for get in (get_link, get_language, *get_rest))
        return [Post(post_id, text, time, author, as_text(get_feed(record)) or feed, *details)]

    return read


def _is_footer(record: Record) -> bool:
    """Return whether a record that has no text is a spreadsheet's row of totals."""
    return any(
        type(cell) is str and cell.strip(" :").casefold() in _FOOTERS for cell in record.values()
    )


def _missing_text_reason(value: object, names: Sequence[str], has_column: bool) -> str:
    if isinstance(value, dict):
        return "its text is an object (from pandas, save with orient='records')"
    if isinstance(value, list):
        return "its text is a list"
    if has_column:
        return f"its text is {str(value).lower() if isinstance(value, bool) else 'null'}"
    return f"it has no text among {shortened(str([*names]), 200)} (see --text-column)"


def as_text(value: object) -> str | None:
    """Return a scalar as text, or None for an empty value, a boolean or a container."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if value is None or value != value or isinstance(value, dict | list | bool):
        return None
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)) or None


def get_nested(record: Any, *path: str) -> Any:
    """Return the value at this path in nested dicts, or None."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _getter(path: Sequence[str] | None) -> Callable[[Record], Any]:
    if path is not None and len(path) > 1:
        return lambda record: get_nested(record, *path)
    return methodcaller("get", path[0] if path else None)


def as_author(value: object) -> str | None:
    """Return an author's name, from a scalar or an account object."""
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, _ACCOUNT_NAME_KEYS)), None)
    return as_text(value)
