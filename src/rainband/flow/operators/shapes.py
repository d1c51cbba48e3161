"""The shapes of windows. Times are in microseconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sliding:
    """Windows begin at multiples of `every` since 1970. They tumble if that equals `size`."""

    size: int
    every: int

    @property
    def stride(self) -> int:
        return self.every

    def last_end(self, time: int) -> int:
        """When a record at this time has no window open any more."""
        return time - time % self.every + self.size

    def is_late(self, time: int, watermark: int) -> bool:
        return self.last_end(time) <= watermark

    def open_starts(self, time: int, watermark: int) -> range:
        return range(time - time % self.every, max(time, watermark) - self.size, -self.every)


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
