"""The status and metrics of a running job, in the same terms on both engines.

A `Monitor` samples each task, and an `OverviewBuilder` turns the samples into an `Overview`.
The structs' fields are also the JSON of the dashboard's /api/overview.
"""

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
from rainband.engines.event_time import StepWatermark, separate_event_time
from rainband.engines.outline import OutlineNode

JobStatus = Literal["starting", "running", "paused", "rescaling", "ended", "unreachable"]

_RATE_WINDOW_SECS = 5
_MIN_SAMPLE_GAP_SECS = 0.25
_MIN_BOTTLENECK_BUSY = 0.1
_MAX_ERRORS = 20


class TaskSummary(msgspec.Struct):
    task: int
    busy: float | None
    """The fraction of the last 5 seconds spent on the task's own work, or None if unknown."""


class ComponentSummary(msgspec.Struct):
    """Totals count records in a flow, and tuples in a topology. Rates are per second."""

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
    """The recent mean: from emit to ack for a source, and otherwise per frame or batch."""


class SourceLag(msgspec.Struct):
    name: str
    behind_secs: float | None
    behind_records: int | None
    state: str | None
    """Such as "live", "catching up" or "reconnecting"."""
    gaps: int
    """How many times part of the source's input could not be recovered."""


class CheckpointSummary(msgspec.Struct):
    time: datetime
    batch: int
    secs: float
    size_bytes: int
    records: int
    """The number of records read up to this checkpoint, over all runs."""


class ErrorSummary(msgspec.Struct):
    """An error or a dead letter."""

    time: datetime
    component: str
    message: str
    record: Any = None
    """A dead letter's record, truncated if it is long."""


class Overview(msgspec.Struct):
    name: str
    engine: Literal["embedded", "storm"]
    status: JobStatus
    uptime_secs: float
    workers: int
    can_rescale: bool
    components: list[ComponentSummary]
    """In topological order."""
    bottleneck: str | None
    """The component with the busiest task, unless all are nearly idle."""
    sources: list[SourceLag]
    checkpoints: list[CheckpointSummary]
    """The most recent ones, oldest first. `errors` and `dead_letters` are listed likewise."""
    errors: list[ErrorSummary]
    dead_letters: list[ErrorSummary]
    metrics: dict[str, list[dict[str, Any]]]
    """By component, what each task last passed to `report_metric`."""
    event_time: list[StepWatermark] = []
    """The steps that have a watermark, in topological order."""


class Monitor(Protocol):
    """Observes and controls one job. Thread-safe. A method may block or raise `RainbandError`."""

    @property
    def panels(self) -> Sequence[Panel]: ...
    def overview(self) -> Overview: ...
    def call(self, function: str, args: str, timeout: float) -> str: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def rescale(self, workers: int) -> None: ...


class TaskSample(NamedTuple):
    """One task's metrics at one instant."""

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
    """One task's latest sample, and its running totals over the rate window."""

    sample: TaskSample
    totals: deque[_Totals]
    is_current: bool = True

    @property
    def counts(self) -> Counts:
        return self.sample.meter.records or self.sample.counts

    def add(self, sample: TaskSample) -> None:
        self.sample, self.is_current, totals = sample, True, self.totals
        meter, counts = sample.meter, self.counts
        if len(totals) > 1 and totals[-1].secs - totals[-2].secs < _MIN_SAMPLE_GAP_SECS:
            totals.pop()
        moved, timing = (counts.received, counts.emitted), (meter.timed, meter.timed_secs)
        totals.append(_Totals(meter.age_secs, meter.busy_secs, *moved, *timing))
        while totals[1].secs < meter.age_secs - _RATE_WINDOW_SECS:
            totals.popleft()

    @property
    def rates(self) -> _Totals:
        first, last = self.totals[0], self.totals[-1]
        if not self.is_current or (secs := last.secs - first.secs) <= 0:
            return _Totals()
        return _Totals(*(max(b - a, 0) / secs for a, b in zip(first, last, strict=True)))

    @property
    def busy(self) -> float | None:
        is_known = self.is_current and self.sample.has_busy_time
        return min(self.rates.busy_secs, 1.0) if is_known else None


class OverviewBuilder:
    """Accumulates samples into overviews. It does no I/O and is not thread-safe.

    Totals, errors and checkpoints survive the restart of any or all tasks.
    """

    def __init__(self, outline: Sequence[OutlineNode]) -> None:
        self._outline = outline
        self._names = {node.component: node.name for node in outline}
        self._histories: dict[int, _TaskHistory] = {}
        self._retired_counts: dict[str, Counts] = defaultdict(Counts)
        self._checkpoints: dict[int, CheckpointSummary] = {}
        self._errors: list[ErrorSummary] = []
        self._dead_letters: list[ErrorSummary] = []

    def update(self, samples: Mapping[int, TaskSample]) -> list[str]:
        """Add samples of all reachable tasks. Return the components of those that restarted."""
        restarted = []
        self.mark_stale()
        for task, sample in samples.items():
            history = self._histories.get(task)
            if history and history.sample.meter.born != sample.meter.born:
                self._retire(task)
                restarted.append(sample.component)
            self._histories.setdefault(task, _TaskHistory(sample, deque([_Totals()]))).add(sample)
            self.add_errors(sample.component, sample.meter.errors)
            dead_letters = self._summarize_errors(sample.component, sample.meter.dead_letters)
            self._dead_letters = _merge_errors(self._dead_letters, dead_letters)
        self._update_checkpoints([sample.meter for sample in samples.values()])
        return restarted

    def add_errors(self, component: str, errors: Iterable[ErrorEvent]) -> None:
        self._errors = _merge_errors(self._errors, self._summarize_errors(component, errors))

    def mark_stale(self) -> None:
        """Keep the totals, but report no rates until the next samples."""
        for history in self._histories.values():
            history.is_current = False

    def retire_all(self) -> None:
        for task in list(self._histories):
            self._retire(task)

    def overview(self, task_ids: Mapping[str, Sequence[int]], **engine_fields: Any) -> Overview:
        """Build the overview. `engine_fields` are the fields that only the engine knows."""
        components, metrics, event_time = [], {}, []
        for node in self._outline:
            histories = {
                task: self._histories.get(task) for task in task_ids.get(node.component, ())
            }
            components.append(self._summarize_component(node, histories))
            reports = [
                separate_event_time(history.sample.metrics)
                for history in filter(None, histories.values())
            ]
            event_time += [step for step, _ in reports if step]
            metrics[node.name] = [
                {str(name): as_plain(value) for name, value in others.items()}
                for _, others in reports
            ]
        busy_ratios = [
            (task.busy or 0, component.name) for component in components for task in component.tasks
        ]
        max_busy, busiest = max(busy_ratios, default=(0, None))
        lags = (
            lag for history in self._histories.values() for lag in history.sample.meter.lag.items()
        )
        return Overview(
            **engine_fields,
            components=components,
            bottleneck=busiest if max_busy >= _MIN_BOTTLENECK_BUSY else None,
            sources=[_source_lag(name, lag) for name, lag in lags],
            checkpoints=list(self._checkpoints.values()),
            errors=self._errors,
            dead_letters=self._dead_letters,
            metrics=metrics,
            event_time=event_time,
        )

    def _summarize_component(
        self, node: OutlineNode, histories: Mapping[int, _TaskHistory | None]
    ) -> ComponentSummary:
        reporting = list(filter(None, histories.values()))
        counts = sum(
            (history.counts for history in reporting), self._retired_counts[node.component]
        )
        rates = _Totals(*map(sum, zip(*(history.rates for history in reporting), strict=True)))
        return ComponentSummary(
            name=node.name,
            is_source=node.is_source,
            inputs=node.inputs,
            steps=node.steps,
            tasks=[
                TaskSummary(task, history.busy if history else None)
                for task, history in histories.items()
            ],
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
        history = self._histories.pop(task)
        self._retired_counts[history.sample.component] += history.counts

    def _update_checkpoints(self, meters: Sequence[Meter]) -> None:
        sizes = Counter[int]()
        for meter in meters:
            sizes.update(dict(meter.saved))
        for at, batch, secs, records in (event for meter in meters for event in meter.checkpoints):
            known = self._checkpoints.get(batch)
            size = max(sizes[batch], known.size_bytes if known else 0)
            self._checkpoints[batch] = CheckpointSummary(
                _as_datetime(at), batch, secs, size, records
            )
        self._checkpoints = dict(sorted(self._checkpoints.items())[-MAX_RECENT_CHECKPOINTS:])

    def _summarize_errors(self, component: str, events: Iterable[ErrorEvent]) -> list[ErrorSummary]:
        name = self._names.get(component, component)
        return [
            ErrorSummary(_as_datetime(at), name, message, record) for at, message, record in events
        ]


def _merge_errors(known: list[ErrorSummary], found: list[ErrorSummary]) -> list[ErrorSummary]:
    new = [error for error in found if error not in known]
    return sorted(known + new, key=attrgetter("time"))[-_MAX_ERRORS:]


def _source_lag(name: str, lag: Mapping[str, Any]) -> SourceLag:
    behind = lag.get("behind_secs"), lag.get("behind_records")
    return SourceLag(name, *behind, lag.get("state"), lag.get("gaps") or 0)


def _as_datetime(secs: float) -> datetime:
    return datetime.fromtimestamp(secs, UTC)
