"""How a running job is doing, in the same terms on both engines."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

import msgspec

from rainband.core.runtime.dead_letters import as_plain
from rainband.core.runtime.metrics import MAX_RECENT_CHECKPOINTS, Counts, ErrorEvent, Meter
from rainband.core.settings import Panel
from rainband.engines.outline import OutlineNode

JobStatus = Literal["starting", "running", "paused", "rescaling", "ended", "unreachable"]


class TaskSummary(msgspec.Struct):
    task: int
    busy: float | None
    """The share of the last few seconds that it spent on its own work. None if it is not known."""


class ComponentSummary(msgspec.Struct):
    """Totals are of records for a flow, and of tuples for a topology. Rates are per second."""

    name: str
    is_source: bool
    inputs: list[str]
    steps: list[str]
    """For a flow's stage, the titles of the steps that it runs."""
    tasks: list[TaskSummary]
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


class CheckpointSummary(msgspec.Struct):
    time: datetime
    batch: int
    secs: float
    size_bytes: int
    records: int
    """How many had been read by then, over all runs."""


class ErrorSummary(msgspec.Struct):
    time: datetime
    component: str
    message: str
    record: Any = None
    """For a dead letter, cut short if it is long."""


class Overview(msgspec.Struct):
    name: str
    engine: Literal["embedded", "storm"]
    status: JobStatus
    uptime_secs: float
    workers: int
    can_rescale: bool
    components: list[ComponentSummary]
    """Each comes after its inputs."""
    bottleneck: str | None
    """The component with the busiest task, unless all are nearly idle."""
    sources: list[SourceLag]
    checkpoints: list[CheckpointSummary]
    """The latest, oldest first. So are the errors and the dead letters."""
    errors: list[ErrorSummary]
    dead_letters: list[ErrorSummary]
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


_RATE_WINDOW_SECS = 5
_MIN_SAMPLE_GAP_SECS = 0.25
_MIN_BOTTLENECK_BUSY = 0.1
_MAX_ERRORS = 20


class TaskSample(NamedTuple):
    component: str
    counts: Counts
    meter: Meter
    metrics: Mapping[str, Any]
    has_busy_time: bool = True


class _Totals(NamedTuple):
    secs: float = 0
    busy_secs: float = 0
    received: float = 0
    emitted: float = 0
    timed: float = 0
    timed_secs: float = 0


@dataclass
class _TaskHistory:
    """One task's latest reading, and its totals over the last few seconds."""

    reading: TaskSample
    history: deque[_Totals]
    is_current: bool = True

    @property
    def counts(self) -> Counts:
        return self.reading.meter.records or self.reading.counts

    def add(self, reading: TaskSample) -> None:
        self.reading, self.is_current, history = reading, True, self.history
        meter, counts = reading.meter, self.counts
        if len(history) > 1 and history[-1].secs - history[-2].secs < _MIN_SAMPLE_GAP_SECS:
            history.pop()
        moved, timing = (counts.received, counts.emitted), (meter.timed, meter.timed_secs)
        history.append(_Totals(meter.age_secs, meter.busy_secs, *moved, *timing))
        while history[1].secs < meter.age_secs - _RATE_WINDOW_SECS:
            history.popleft()

    @property
    def rates(self) -> _Totals:
        first, last = self.history[0], self.history[-1]
        if not self.is_current or (secs := last.secs - first.secs) <= 0:
            return _Totals()
        return _Totals(*(max(b - a, 0) / secs for a, b in zip(first, last, strict=True)))

    @property
    def busy(self) -> float | None:
        is_known = self.is_current and self.reading.has_busy_time
        return min(self.rates.busy_secs, 1.0) if is_known else None


class OverviewBuilder:
    """Its totals and lists go on through the restart of a task, or of all of them."""

    def __init__(self, outline: Sequence[OutlineNode]) -> None:
        self._outline = outline
        self._names = {each.component: each.name for each in outline}
        self._tracks: dict[int, _TaskHistory] = {}
        self._earlier: dict[str, Counts] = defaultdict(Counts)
        self._checkpoints: dict[int, CheckpointSummary] = {}
        self._errors: list[ErrorSummary] = []
        self._dead_letters: list[ErrorSummary] = []

    def take(self, readings: Mapping[int, TaskSample]) -> list[str]:
        """Those of all the tasks that could be read. Return the components that had a restart."""
        restarted = []
        self.mark_stale()
        for task, reading in readings.items():
            track = self._tracks.get(task)
            if track and track.reading.meter.born != reading.meter.born:
                self._retire(task)
                restarted.append(reading.component)
            self._tracks.setdefault(task, _TaskHistory(reading, deque([_Totals()]))).add(reading)
            self.note_errors(reading.component, reading.meter.errors)
            letters = self._troubles(reading.component, reading.meter.dead_letters)
            self._dead_letters = _merge_errors(self._dead_letters, letters)
        self._take_checkpoints([each.meter for each in readings.values()])
        return restarted

    def note_errors(self, component: str, errors: Iterable[ErrorEvent]) -> None:
        self._errors = _merge_errors(self._errors, self._troubles(component, errors))

    def mark_stale(self) -> None:
        """The totals stay, but there are no rates until the next readings."""
        for track in self._tracks.values():
            track.is_current = False

    def retire_all(self) -> None:
        for task in list(self._tracks):
            self._retire(task)

    def overview(self, task_ids: Mapping[str, Sequence[int]], **facts: Any) -> Overview:
        """`facts` are the fields that only the engine knows."""
        components, metrics = [], {}
        for each in self._outline:
            tracks = {task: self._tracks.get(task) for task in task_ids.get(each.component, ())}
            components.append(self._figures(each, tracks))
            metrics[each.name] = [
                {str(name): as_plain(value) for name, value in track.reading.metrics.items()}
                for track in filter(None, tracks.values())
            ]
        shares = [(task.busy or 0, each.name) for each in components for task in each.tasks]
        most, busiest = max(shares, default=(0, None))
        lags = (lag for track in self._tracks.values() for lag in track.reading.meter.lag.items())
        return Overview(
            **facts,
            components=components,
            bottleneck=busiest if most >= _MIN_BOTTLENECK_BUSY else None,
            sources=[_source_lag(*each) for each in lags],
            checkpoints=list(self._checkpoints.values()),
            errors=self._errors,
            dead_letters=self._dead_letters,
            metrics=metrics,
        )

    def _figures(
        self, outlined: OutlineNode, tracks: Mapping[int, _TaskHistory | None]
    ) -> ComponentSummary:
        known = list(filter(None, tracks.values()))
        counts = sum((each.counts for each in known), self._earlier[outlined.component])
        rates = _Totals(*map(sum, zip(*(each.rates for each in known), strict=True)))
        return ComponentSummary(
            name=outlined.name,
            is_source=outlined.is_source,
            inputs=outlined.inputs,
            steps=outlined.steps,
            tasks=[TaskSummary(task, each.busy if each else None) for task, each in tracks.items()],
            received=counts.received,
            emitted=counts.emitted,
            acked=counts.acked,
            failed=counts.failed + counts.timed_out,
            dead_letters=counts.dead_letters,
            received_rate=rates.received,
            emitted_rate=rates.emitted,
            latency_secs=rates.timed_secs / rates.timed if rates.timed else None,
        )

    def _retire(self, task: int) -> None:
        track = self._tracks.pop(task)
        self._earlier[track.reading.component] += track.counts

    def _take_checkpoints(self, meters: Sequence[Meter]) -> None:
        sizes = Counter[int]()
        for meter in meters:
            sizes.update(dict(meter.saved))
        for at, batch, secs, records in (each for meter in meters for each in meter.checkpoints):
            known = self._checkpoints.get(batch)
            size = max(sizes[batch], known.size_bytes if known else 0)
            self._checkpoints[batch] = CheckpointSummary(
                _as_datetime(at), batch, secs, size, records
            )
        self._checkpoints = dict(sorted(self._checkpoints.items())[-MAX_RECENT_CHECKPOINTS:])

    def _troubles(self, component: str, mishaps: Iterable[ErrorEvent]) -> list[ErrorSummary]:
        name = self._names.get(component, component)
        return [
            ErrorSummary(_as_datetime(at), name, message, record) for at, message, record in mishaps
        ]


def _merge_errors(known: list[ErrorSummary], found: list[ErrorSummary]) -> list[ErrorSummary]:
    new = [each for each in found if each not in known]
    return sorted(known + new, key=attrgetter("time"))[-_MAX_ERRORS:]


def _source_lag(name: str, lag: Mapping[str, Any]) -> SourceLag:
    behind = lag.get("behind_secs"), lag.get("behind_records")
    return SourceLag(name, *behind, lag.get("state"), lag.get("gaps") or 0)


def _as_datetime(secs: float) -> datetime:
    return datetime.fromtimestamp(secs, UTC)
