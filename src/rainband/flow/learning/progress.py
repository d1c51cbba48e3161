"""How much a model has learned, and how its metric has gone, in bounded space."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rainband.flow.panels.digests import MAX_POINTS, MAX_SERIES, chart

Figures = dict[str, float | None]


@dataclass
class Progress:
    predicted: int = 0
    learned: int = 0
    stride: int = 1
    points: list[tuple[int, Figures]] = field(default_factory=list)
    """One for every `stride` records learned."""

    def count_lesson(self, figures: Callable[[], Figures]) -> None:
        self.learned += 1
        if self.learned % self.stride == 0:
            self.points.append((self.learned, figures()))
            if len(self.points) == MAX_POINTS:
                self.points, self.stride = self.points[1::2], self.stride * 2

    def draw(self, latest: Figures) -> dict[str, Any]:
        points = dict([*self.points, (self.learned, latest)] if self.learned else [])
        names = list(latest)[:MAX_SERIES]
        lines = {name: [(x, figures[name]) for x, figures in points.items()] for name in names}
        return chart(lines, is_time=False)
