"""Where a task's time goes. Steps share tasks, so a task's own busy share cannot tell."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rainband.flow.graph import Title
from rainband.flow.runtime.blame import blaming

READING, SAVING = "(reading)", "(saving)"


class Timesheet:
    def __init__(self) -> None:
        self._secs: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._secs[work] += time.perf_counter() - began

    @contextmanager
    def running(self, step: Title, work: str = "") -> Iterator[None]:
        """Also blames the step for an error."""
        with self.timing(work or step.name), blaming(step):
            yield

    def metrics(self) -> dict[str, dict[str, float]]:
        """The costliest first."""
        costs = sorted(self._secs.items(), key=lambda each: -each[1])
        return {"secs by step": {work: round(secs, 2) for work, secs in costs}}
