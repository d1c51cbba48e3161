"""Reads the watermarks that a flow's steps report among their metrics.

Times are in seconds since 1970, and None until they are known.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from rainband.core.topology import EVENT_TIME_METRIC


class SplitWatermark(msgspec.Struct):
    source: str
    split: str
    """A partition or a file. It is empty if the source has only one split."""
    watermark: float | None
    lag_records: int | None
    silent_secs: float
    is_left_out: bool
    """Whether the step has stopped waiting for the split, because it is idle."""
    is_holding: bool


class StepWatermark(msgspec.Struct):
    step: str
    watermark: float | None
    latest: float | None
    """The latest timestamp in any of the step's inputs."""
    held_by: str | None
    """Describes what the watermark waits for, or is None if the inputs have ended."""
    held_by_step: str | None
    """The earlier step whose rows the watermark waits for, if any."""
    splits: list[SplitWatermark]
    """Those that hold the watermark, then the slowest, and lastly those that are left out."""

    @property
    def behind_secs(self) -> float | None:
        if self.watermark is None or self.latest is None:
            return None
        return max(self.latest - self.watermark, 0)


def separate_event_time(metrics: Mapping[str, Any]) -> tuple[StepWatermark | None, dict[str, Any]]:
    """Return the watermark among a task's metrics, if it reports one, and the other metrics."""
    others = dict(metrics)
    try:
        step = msgspec.convert(others.pop(EVENT_TIME_METRIC, None), StepWatermark)
    except msgspec.ValidationError:  # A user's own metric may have the same name.
        return None, dict(metrics)
    # A split that feeds both sides of a join is reported twice, and the slower side counts.
    splits: dict[tuple[str, str], SplitWatermark] = {}
    for split in sorted(step.splits, key=_slowest_first):
        splits.setdefault((split.source, split.split), split)
    step.splits = list(splits.values())
    return step, others


def _slowest_first(split: SplitWatermark) -> tuple[bool, bool, float]:
    watermark = -math.inf if split.watermark is None else split.watermark
    return not split.is_holding, split.is_left_out, watermark
