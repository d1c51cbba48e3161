"""Fills batches from a flow's sources, without ever blocking on one.

Bounded sources are read one after another, so the order of records is always the same: tables
first, and otherwise in the order of their declaration. Then the unbounded sources take turns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.core.runtime.metrics import StepMeter
from rainband.flow.operators.endpoints import Read
from rainband.flow.operators.progress import SourceStatus
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CommitRecord
from rainband.flow.runtime.metrics import StepMetrics
from rainband.flow.runtime.schedule import BatchBytes
from rainband.flow.runtime.source_poller import PollResult, SourcePoller
from rainband.flow.runtime.source_progress import ReadClock
from rainband.flow.source import OffsetCommitter
from rainband.state.store import Store


class SourceReader:
    """Decides which source gives the next batch, and reports on all of them."""

    def __init__(
        self,
        plan: FlowPlan,
        metrics: StepMetrics,
        store: Store,
        wake: Callable[[], None],
        max_bytes: BatchBytes,
        real_time: Callable[[], float],
        durable_store: Store | None = None,
    ) -> None:
        """`durable_store` is the same store with synced writes, or None if it is temporary."""
        self.failure: RainbandError | None = None
        self._offset_committers: dict[str, OffsetCommitter] = {}
        self._clock, by_name = ReadClock(real_time), {}
        for step, read in plan.of_type(Read):
            if (wal_store := durable_store if read.source.acknowledges else store) is None:
                raise UsageError(
                    "This flow acknowledges input to its senders, which needs a durable state: "
                    "add --state FOLDER."
                )
            poller = SourcePoller(step, plan, wal_store, wake, max_bytes, self._clock)
            by_name[poller.name] = poller
        for name, tables in plan.time.waits_for.items():
            by_name[name].tables = [by_name[table] for table in sorted(tables)]
        self._pollers = sorted(
            by_name.values(), key=lambda each: (each.source.is_endless, plan.time.rank(each.name))
        )
        self._followed = [each for each in self._pollers if each.name in plan.time.sources]
        self._tables = [each for each in self._followed if each.name in plan.time.tables]
        self._metrics = metrics
        self._lookups = [
            _Lookup(metrics[name], *([by_name[each] for each in names] for names in sides))
            for name, sides in plan.time.lookups.items()
        ]

    @property
    def has_ended(self) -> bool:
        return not self._unfinished

    @property
    def has_news(self) -> bool:
        """Whether steps wait to hear of a source's progress, so that an empty batch is due."""
        return any(poller.progress.has_news for poller in self._followed)

    @property
    def positions(self) -> dict[str, Any]:
        return {each.name: each.position for each in self._pollers if each.position is not None}

    @property
    def wal_offsets(self) -> dict[str, int]:
        return {each.name: offset for each in self._pollers if (offset := each.wal_offset)}

    @property
    def idle_time(self) -> int:
        """Microseconds for which a flow's only source has been waited for since its last record."""
        return min(poller.idle_time for poller in self._pollers)

    def metrics(self) -> dict[str, Any]:
        """Return the metrics of each source that has any."""
        by_source = ((poller.name, poller.source.metrics()) for poller in self._pollers)
        return {name: dict(metrics) for name, metrics in by_source if metrics}

    def rewind(self, epoch: int, commit: CommitRecord) -> None:
        for poller in self._pollers:
            poller.rewind(epoch, commit)
        self._unfinished = list(self._pollers)
        self._has_unawaited_rows = True  # Steps may have restored some.

    def poll(self, length_of: Callable[[str], int], *, may_assign: bool) -> PollResult:
        """Return records from one source: up to about `length_of(its name)`."""
        result = self._poll_in_turn(length_of, may_assign=may_assign)
        for lookup in self._lookups:
            lookup.update_meter()
        return result

    def take_statuses(
        self, elapsed: int, replayed_idle_time: int, *, has_records: bool
    ) -> tuple[int, dict[str, SourceStatus]]:
        """Return the time of a batch's reading, and the status of the sources that steps follow."""
        read_at = self._clock.now()
        for table in self._tables if has_records or self._has_unawaited_rows else ():
            table.progress.awaited_at = read_at
            table.progress.request_completion(read_at)
        self._has_unawaited_rows = False
        return read_at, {
            poller.name: poller.progress.take_status(elapsed, replayed_idle_time)
            for poller in self._followed
        }

    def add_idle_time(self, idle_time: int) -> None:
        """Count the idle time of a batch that had no records."""
        for poller in self._pollers:
            poller.add_idle_time(idle_time)

    def release(self, commit: CommitRecord) -> list[str]:
        """Return the write-ahead log entries that this commit can delete."""
        return [entry for poller in self._pollers for entry in poller.release(commit)]

    def open_offset_committers(self, flow: str) -> None:
        opened = ((each.name, each.source.offset_committer(flow)) for each in self._pollers)
        self._offset_committers = {name: committer for name, committer in opened if committer}

    def commit_offsets(self, commit: CommitRecord) -> None:
        for name, committer in self._offset_committers.items():
            if (position := commit.positions.get(name)) is not None:
                committer.commit(position)

    def close(self) -> None:
        for poller in self._pollers:
            poller.close()
        for committer in self._offset_committers.values():
            committer.close()

    def _poll_in_turn(self, length_of: Callable[[str], int], *, may_assign: bool) -> PollResult:
        is_caught_up, has_moved = True, False
        for poller in self._turns():
            with self._metrics[poller.name].busy:
                result = poller.poll(length_of(poller.name), may_assign=may_assign)
            is_caught_up &= result.is_caught_up
            has_moved |= result.has_moved
            self.failure = self.failure or poller.failure
            if poller.has_ended or poller.source.is_endless:
                self._unfinished.remove(poller)
                self._unfinished += [] if poller.has_ended else [poller]
            if result.step_inputs or result.idle_time:
                return result._replace(is_caught_up=is_caught_up, has_moved=has_moved)
        return PollResult([], 0, is_caught_up, has_moved)

    def _turns(self) -> Iterator[SourcePoller]:
        """Yield the sources to poll, until one has records."""
        for poller in list(self._unfinished):
            yield from _with_tables(poller)
            if not (poller.has_ended or poller.source.is_endless):
                return


class _Lookup(NamedTuple):
    meter: StepMeter
    sources: list[SourcePoller]
    tables: list[SourcePoller]

    def update_meter(self) -> None:
        tables = [
            (source, table.name)
            for source in self.sources
            for table in source.blocking_tables()
            if table in self.tables
        ]
        self.meter.held.set_running(bool(tables))
        self.meter.held_by = tuple(sorted({name for _, name in tables}))
        self.meter.waiting = sum(source.held_records for source in dict(tables))


def _with_tables(poller: SourcePoller) -> Iterator[SourcePoller]:
    """Yield a source. If its records then wait, yield their tables, and the source again."""
    if poller.has_ended:
        return
    yield poller
    if poller.is_waiting:
        for table in poller.tables:
            yield from _with_tables(table)
        yield poller
