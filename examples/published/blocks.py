"""The values in tuples: a block of posts, as texts or vectors, and its update to the window."""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.containers import SlidingBuffer
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.apps.stories.search.window import AdmittedPosts, Visibility

_NEVER = np.iinfo(np.int64).max


class WindowUpdate(NamedTuple):
    """How a block changed the spout's window. The whole window is too large to send."""

    first: int
    """The number of the oldest retained post. Candidates and `oldest` are relative to it."""
    oldest: Ints
    times: Floats
    horizon_secs: float
    forgotten_at: dict[int, int]
    """For each deleted post, the number of the first post that may no longer see it."""
    oldest_after: int

    @classmethod
    def of(cls, admitted: AdmittedPosts, visibility: Visibility) -> "WindowUpdate":
        deleted = (post.number for post in admitted.withdrawals if post.number is not None)
        forgotten_at = {
            post: int(visibility.forgotten_at[post - visibility.first]) for post in deleted
        }
        return cls(
            visibility.first,
            visibility.oldest,
            admitted.times,
            visibility.horizon_secs,
            forgotten_at,
            admitted.oldest_after,
        )


class TextBlock(NamedTuple):
    ids: list[str]
    texts: list[str]
    update: WindowUpdate


class Block(NamedTuple):
    terms: Ragged
    """A row's first column is the term. In a vector, the second is its weight."""
    update: WindowUpdate


class WindowReplica:
    """A copy of the spout's window in another task."""

    def __init__(self) -> None:
        self._times, self._forgotten_at = SlidingBuffer(np.float64), SlidingBuffer(np.int64)

    def apply(self, update: WindowUpdate) -> Visibility:
        for buffer, rows in (
            (self._times, update.times),
            (self._forgotten_at, np.full(len(update.times), _NEVER)),
        ):
            buffer.drop_before(update.first)
            buffer.extend(rows)
        forgotten_at = self._forgotten_at.rows
        for post, since in update.forgotten_at.items():
            forgotten_at[post - update.first] = since
        return Visibility(
            update.first, update.oldest, self._times.rows, forgotten_at, update.horizon_secs
        )
