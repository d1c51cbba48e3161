"""The row that the detector gives for each post."""

from datetime import datetime

import msgspec


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """What the detector makes of one post, knowing only the posts before it."""

    id: str
    novelty: float
    """From 0, for a copy or a post with no words, to 1 for a post like no other."""
    first: bool
    """Whether it begins a story, and is new enough to be worth a look."""
    nearest: str | None
    story: str
    """The id of its story's first post."""
    time: datetime | None
    author: str | None
    text: str
