"""Plants the posts of a real event in a stream that has nothing to do with it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rainband.connectors.posts import Post, PostReader
from rainband.connectors.posts.detection import ReadOptions

PER_THOUSAND = 3
PLANTED = "planted-"
"""How the id of each planted post begins. Its place among them follows, from 1."""


def read_posts(path: Path, **columns: str) -> list[Post]:
    reader = PostReader(path, options=ReadOptions(columns=columns))
    return [event for event in reader if isinstance(event, Post)]


def read_crises(path: Path) -> dict[str, list[Post]]:
    """Return each label's posts, in order."""
    crises: dict[str, list[Post]] = {}
    for post in read_posts(path, label="story"):
        if post.label:
            crises.setdefault(post.label, []).append(post)
    return crises


def starts(background_posts: int, crises: int) -> list[int]:
    """Return where each crisis begins: evenly from a fifth to three fifths of the stream."""
    return [background_posts * (crises + 2 * each) // (5 * crises) for each in range(crises)]


def plant(crisis: Sequence[Post], background: Sequence[Post], start: int) -> Iterator[Post]:
    """Each planted post has its own author, and the time of the post that follows it."""
    places = {
        start + rank * (1000 - PER_THOUSAND) // PER_THOUSAND: rank for rank in range(len(crisis))
    }
    for place, post in enumerate(background):
        if (rank := places.get(place)) is not None:
            name = f"{PLANTED}{rank + 1}"
            yield Post(name, crisis[rank].text, post.time, name)
        yield post
