"""The shapes of windows. Times are in microseconds."""

from dataclasses import dataclass

from rainband.flow.times import DAY

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY


@dataclass(frozen=True)
class Sliding:
    """Windows begin at multiples of `every` since 1970, or weeks on Mondays.

    They tumble if `every` equals `size`.
    """

    size: int
    every: int

    @property
    def stride(self) -> int:
        return self.every

    def last_end(self, time: int) -> int:
        """When a record at this time has no window open any more."""
        return self._last_start(time) + self.size

    def is_late(self, time: int, watermark: int) -> bool:
        return self.last_end(time) <= watermark

    def open_starts(self, time: int, watermark: int) -> range:
        return range(self._last_start(time), max(time, watermark) - self.size, -self.every)

    def _last_start(self, time: int) -> int:
        return time - (time - (0 if self.every % _WEEK else _FIRST_MONDAY)) % self.every


@dataclass(frozen=True)
class Sessions:
    gap: int

    @property
    def stride(self) -> int:
        return self.gap

    def last_end(self, time: int) -> int:
        return time + self.gap

    def is_late(self, time: int, watermark: int) -> bool:
        """It might belong to a session that has closed."""
        return time < watermark


Shape = Sliding | Sessions
