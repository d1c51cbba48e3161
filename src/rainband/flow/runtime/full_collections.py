"""Makes the garbage collector's full passes rarer while a process holds a large state.

A full pass visits every key of the state. Python spaces those passes by the number of objects that
it tracks, but keys and totals are mostly not among them, so the time would grow quadratically.
"""

import gc

_ALLOCATIONS_PER_KEY = 4


class FullCollectionDelay:
    """One state's addition to the threshold of the oldest generation, undone when it is freed."""

    def __init__(self) -> None:
        self._added = 0

    def __del__(self) -> None:
        self.fit(0)

    def fit(self, keys: int) -> None:
        young, middle, old = gc.get_threshold()
        before, self._added = self._added, _ALLOCATIONS_PER_KEY * keys // max(young * middle, 1)
        if self._added != before:
            gc.set_threshold(young, middle, max(old + self._added - before, 1))
