"""What tuples carry: a block of posts, as texts or as vectors, and how it moves the window on."""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.containers import SlidingBuffer
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.apps.stories.search.window import AdmittedPosts, Visibility

_NEVER = np.iinfo(np.int64).max


class Step(NamedTuple):
    """How a block changed the spout's window. The whole window is too large to send."""

    first: int
    """The number of the oldest post kept. Candidates and `oldest` count from it."""
    oldest: Ints
    times: Floats
    horizon_secs: float
    forgotten_at: dict[int, int]
    """For each post that was deleted, the first that may no longer see it."""
    oldest_after: int

    @classmethod
    def of(cls, admitted: AdmittedPosts, seen: Visibility) -> "Step":
        deleted = (each.number for each in admitted.withdrawals if each.number is not None)
        forgotten_at = {post: int(seen.forgotten_at[post - seen.first]) for post in deleted}
        return cls(
            seen.first,
            seen.oldest,
            admitted.times,
            seen.horizon_secs,
            forgotten_at,
            admitted.oldest_after,
        )


class TextBlock(NamedTuple):
    ids: list[str]
    texts: list[str]
    step: Step


class Block(NamedTuple):
    terms: Ragged
    """A row's first column is the term. In a vector, the second is its weight."""
    step: Step


class WindowCopy:
    """Follows the spout's window in another task."""

    def __init__(self) -> None:
        self._times, self._forgotten_at = SlidingBuffer(np.float64), SlidingBuffer(np.int64)

    def follow(self, step: Step) -> Visibility:
        for tape, news in (
            (self._times, step.times),
            (self._forgotten_at, np.full(len(step.times), _NEVER)),
        ):
            tape.drop_before(step.first)
            tape.extend(news)
        forgotten_at = self._forgotten_at.rows
        for post, since in step.forgotten_at.items():
            forgotten_at[post - step.first] = since
        return Visibility(
            step.first, step.oldest, self._times.rows, forgotten_at, step.horizon_secs
        )
