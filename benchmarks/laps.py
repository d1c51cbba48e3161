"""Makes a long stream of posts by repeating a short one. Each repetition is a lap."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path
from string import ascii_lowercase

import msgspec

from rainband.connectors.posts import Post, PostReader

_LONG_WORD = re.compile(r"\b(?=[A-Za-z]{9})")
_LAP_MARK = "\0"
_START, _STEP = datetime(2030, 1, 1, tzinfo=UTC), timedelta(milliseconds=50)


def read_posts(path: Path, limit: int | None = None) -> list[Post]:
    return list(islice((each for each in PostReader(path) if isinstance(each, Post)), limit))


def laps_of(posts: Sequence[Post]) -> Iterator[tuple[str, str]]:
    """Yield authors and texts for ever. Each of 26 laps has new authors and new long words."""
    marked = [(post.author or post.id, _LONG_WORD.sub(_LAP_MARK, post.text)) for post in posts]
    return (
        (f"{letter}{author}", text.replace(_LAP_MARK, letter))
        for letter in cycle(ascii_lowercase)
        for author, text in marked
    )


def write_laps(posts: Sequence[Post], count: int, path: Path) -> None:
    """Write posts as JSON lines, with new ids, timed at 20 a second to fill the window."""
    with path.open("wb") as file:
        for number, (author, text) in enumerate(islice(laps_of(posts), count)):
            record = {"id": f"{number:08}", "time": _START + number * _STEP}
            file.write(msgspec.json.encode(record | {"author": author, "text": text}) + b"\n")
