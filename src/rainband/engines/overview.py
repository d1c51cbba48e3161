"""How a running job is doing, in the same terms on both engines."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Protocol

import msgspec

from rainband.core.panel import Panel

Status = Literal["starting", "running", "paused", "rescaling", "ended", "unreachable"]


class TaskFigures(msgspec.Struct):
    task: int
    busy: float | None
    """The share of the last few seconds that it spent on its own work. None if it is not known."""


class ComponentFigures(msgspec.Struct):
    """Totals are of records for a flow, and of tuples for a topology. Rates are per second."""

    name: str
    is_source: bool
    inputs: list[str]
    steps: list[str]
    """For a flow's stage, the titles of the steps that it runs."""
    tasks: list[TaskFigures]
    received: int
    emitted: int
    acked: int
    failed: int
    dead_letters: int
    received_rate: float
    emitted_rate: float
    latency_secs: float | None
    """Lately. For a source, from emit to ack. For others, of the work on one frame or batch."""


class SourceLag(msgspec.Struct):
    name: str
    behind_secs: float | None
    behind_records: int | None
    state: str | None
    """Such as "live", "catching up" or "reconnecting"."""
    gaps: int
    """How many times some of its input could not be recovered."""


class Checkpoint(msgspec.Struct):
    time: datetime
    batch: int
    secs: float
    size_bytes: int
    records: int
    """How many had been read by then, over all runs."""


class Trouble(msgspec.Struct):
    time: datetime
    component: str
    message: str
    record: Any = None
    """For a dead letter, cut short if it is long."""


class Overview(msgspec.Struct):
    name: str
    engine: Literal["embedded", "storm"]
    status: Status
    uptime_secs: float
    workers: int
    can_rescale: bool
    components: list[ComponentFigures]
    """Each comes after its inputs."""
    bottleneck: str | None
    """The component with the busiest task, unless all are nearly idle."""
    sources: list[SourceLag]
    checkpoints: list[Checkpoint]
    """The latest, oldest first. So are the errors and the dead letters."""
    errors: list[Trouble]
    dead_letters: list[Trouble]
    metrics: dict[str, list[dict[str, Any]]]
    """By component, what each task last passed to `report_metric`."""


class Monitor(Protocol):
    """Any thread may call it. A method may wait, or raise `RainbandError`."""

    @property
    def panels(self) -> Sequence[Panel]: ...
    def overview(self) -> Overview: ...
    def call(self, function: str, args: str, timeout: float) -> str: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def rescale(self, workers: int) -> None: ...
