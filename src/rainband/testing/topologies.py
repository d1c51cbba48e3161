"""Test a real topology without waiting.

>>> from rainband import Bolt, Spout, Topology
>>> class Lines(Spout):
...     outputs = ["line"]
...     def next_tuple(self): ...
>>> class Shout(Bolt):
...     outputs = ["line"]
...     def process(self, tup):
...         self.emit([tup.values.line.upper()])
>>> class Loud(Topology):
...     lines = Lines.spec()
...     shout = Shout.spec(inputs=[lines], par=2)
>>> driver = TopologyDriver(Loud, feed={"lines": [["rain"]]})
>>> driver.lose_frames(to="shout")
>>> driver.run()
>>> driver.emitted("shout")
[('RAIN',)]
"""

import pickle
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import count
from typing import Any, Self

from rainband.core.drpc import DEFAULT_TIMEOUT_SECS, as_arguments
from rainband.core.errors import ComponentError, UsageError
from rainband.core.plan import Node, TopologyPlan, make_plan
from rainband.core.runtime.bolt_task import BoltTask
from rainband.core.runtime.dead_letters import DeadLetter
from rainband.core.runtime.frames import Frame
from rainband.core.runtime.spout_task import SpoutTask
from rainband.core.spout import Spout
from rainband.core.streams import DEFAULT_STREAM, Row
from rainband.core.topology import Topology
from rainband.engines.local.dispatcher import LocalDispatcher
from rainband.engines.local.engine import Engine, Receipt

MAX_BUSY_TUPLES = 1_000_000
"""A spout that emits this many tuples without a pause is assumed to be unbounded."""
_POLL_SECS = 0.1


class TopologyDriver:
    """Runs every task of a topology, with values pickled between them as on a cluster.

    Args:
        feed: Rows by spout name. Each named spout is replaced by one that emits the rows, with ids.
        config: Settings that override the topology's own.
    """

    def __init__(
        self,
        topology: type[Topology],
        *,
        feed: Mapping[str, Iterable[Sequence[Any]]] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.now = 0.0
        """Seconds on the manual clock."""
        self.dead_letters: list[DeadLetter] = []
        self._feeds = {name: _SpoutFeed() for name in feed or {}}
        plan = _with_feeds(make_plan(topology, config), self._feeds)
        self._calls = LocalDispatcher(plan.functions)
        self._engine = _InstrumentedEngine(
            plan, lambda: self.now, self.dead_letters.append, self._calls
        )
        self._engine.start()
        for name, rows in (feed or {}).items():
            self.feed(name, rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    # Driving.

    def feed(self, spout: str, rows: Iterable[Sequence[Any]], stream: str = DEFAULT_STREAM) -> None:
        """Give more rows to a spout that was named in the constructor's `feed`."""
        if spout not in self._feeds:
            raise UsageError(f"To feed {spout!r}, pass feed={{{spout!r}: []}} to the driver.")
        for row in rows:
            if not isinstance(row, list | tuple):
                raise UsageError(f"Each fed row is a list of values: write [{row!r}].")
            self._feeds[spout].rows.append((row, stream))

    def settle(self) -> None:
        """Do all the work that is possible without advancing the clock."""
        limit = self._spout_emits() + MAX_BUSY_TUPLES
        while self._engine.step():
            if self._spout_emits() > limit:
                raise UsageError(
                    f"The spouts emitted {MAX_BUSY_TUPLES:,} tuples without a pause: "
                    "replace an unbounded spout with feed={...}, or use step()."
                )

    def step(self) -> None:
        """Let each spout send about one frame through the topology."""
        self._engine.step()

    def advance(self, secs: float) -> None:
        """Advance the clock, running every tick, timeout and replay that becomes due."""
        end = self.now + secs
        self.settle()
        while self.now < end:
            self.now = min(self._engine.next_deadline(), end)
            self.settle()

    def run(self, max_secs: float = 3600) -> None:
        """Run to the end, moving the clock as needed; then finish and close the components."""
        end = self.now + max_secs
        for feed in self._feeds.values():
            feed.closed = True
        with self:
            self.settle()
            while not self._engine.drained:
                if self.now >= end:
                    raise UsageError(
                        f"The topology had not drained after {max_secs:g} s: check that each "
                        "spout calls done() and each bolt acks, or use advance()."
                    )
                self.now = min(self._engine.next_deadline(), self.now + _POLL_SECS)
                self.settle()
            self._engine.finish()

    def call(self, function: str, args: object = "") -> str:
        """Call a function, advancing the clock until there is an answer or a `CallError`."""
        answer = self._calls.submit(function, as_arguments(args))
        self.settle()
        end = self.now + DEFAULT_TIMEOUT_SECS
        while not answer.done() and self.now < end:
            self.advance(_POLL_SECS)
        return self._calls.wait(answer, timeout=0)

    def deactivate(self) -> None:
        self._engine.active = False
        self.settle()

    def activate(self) -> None:
        self._engine.active = True
        self.settle()

    # Faults.

    def lose_frames(self, *, to: str, count: int = 1) -> None:
        """Drop the next frames bound for a bolt, so that they time out."""
        self._inject(_Fault.LOSE, to, count)

    def fail_frames(self, *, to: str, count: int = 1) -> None:
        """Fail the next frames bound for a bolt before it sees them."""
        self._inject(_Fault.FAIL, to, count)

    def lose_acks(self, *, of: str, count: int = 1) -> None:
        """Let a bolt process its next frames but lose the acks, so that it sees them again."""
        self._inject(_Fault.LOSE_ACK, of, count)

    def crash(self, component: str, index: int | None = None) -> None:
        """Replace a component's tasks, or the one at `index`, with fresh ones."""
        ids = self._task_ids(component)
        for task_id in ids if index is None else [ids[index]]:
            self._engine.start_task(self._engine.plan.nodes[component], task_id)

    # Inspection.

    def emitted(self, component: str, stream: str = DEFAULT_STREAM) -> list[Row]:
        """Return the rows that a component has emitted on a stream, replays included."""
        self._task_ids(component)
        if stream not in (streams := self._engine.plan.nodes[component].streams):
            raise UsageError(f"{component!r} has no stream {stream!r}: use one of {list(streams)}.")
        return list(self._engine.emitted[component, stream])

    def received(self, component: str) -> list[list[Row]]:
        """Return the rows that a bolt has received, in one list for each task."""
        return [list(self._engine.received[task]) for task in self._task_ids(component)]

    def instances(self, component: str) -> list[Any]:
        """Return the spout or bolt object of each task."""
        return [self._engine.task(task).component for task in self._task_ids(component)]

    def _task_ids(self, component: str) -> Sequence[int]:
        known = self._engine.task_ids
        if component not in known:
            raise UsageError(f"There is no component {component!r}: use one of {list(known)}.")
        return known[component]

    def _inject(self, fault: "_Fault", bolt: str, count: int) -> None:
        if self._task_ids(bolt)[0] not in self._engine.bolts:
            raise UsageError(f"{bolt!r} is a spout, which receives no frames: name a bolt.")
        self._engine.faults[bolt].extend([fault] * count)

    def _spout_emits(self) -> int:
        return sum(spout.counts.emitted for spout in self._engine.spouts.values())


class _Fault(Enum):
    LOSE = auto()
    FAIL = auto()
    LOSE_ACK = auto()


class _InstrumentedEngine(Engine):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.faults: dict[str, deque[_Fault]] = defaultdict(deque)
        self.emitted: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self.received: dict[int, list[Row]] = defaultdict(list)

    def _make_task(self, node: Node, task_id: int) -> SpoutTask | BoltTask:
        task = super()._make_task(node, task_id)
        task.outbox.observer = partial(self._record, node)
        return task

    def _record(self, node: Node, stream: str, row: Row) -> None:
        try:
            self.emitted[node.name, stream].append(pickle.loads(pickle.dumps(row)))
        except Exception as error:
            raise ComponentError(
                f"{node} emitted a value that cannot be pickled, so it could not cross a "
                f"cluster: {error}"
            ) from error

    def _deliver(self, task: int, frame: Frame, receipt: Receipt) -> None:
        faults = self.faults[self.bolts[task].node.name]
        fault = faults.popleft() if faults else None
        if fault is _Fault.FAIL:
            self.fail(receipt)
        elif fault is not _Fault.LOSE:
            frame = pickle.loads(pickle.dumps(frame))
            self.received[task] += deepcopy([row for _, rows in frame.runs for row in rows])
            for tree in receipt if fault is _Fault.LOSE_ACK else ():
                tree.open_frames += 1
            super()._deliver(task, frame, receipt)


class _SpoutFeed:
    def __init__(self) -> None:
        self.rows: deque[tuple[Sequence[Any], str]] = deque()
        self.ids = count(1)
        self.closed = False


class _FedSpout(Spout):
    def __init__(self, feed: _SpoutFeed) -> None:
        self._feed = feed

    def next_tuple(self) -> None:
        if self._feed.rows:
            row, stream = self._feed.rows.popleft()
            self.emit(row, tup_id=next(self._feed.ids), stream=stream)
        elif self._feed.closed:
            self.done()


def _with_feeds(plan: TopologyPlan, feeds: Mapping[str, _SpoutFeed]) -> TopologyPlan:
    nodes = dict(plan.nodes)
    spouts = [name for name, node in nodes.items() if node.is_spout]
    for name, feed in feeds.items():
        if name not in spouts:
            raise UsageError(f"There is no spout {name!r} to feed: use one of {spouts}.")
        spec = nodes[name].spec
        max_fails = getattr(spec.component_class, "max_fails", Spout.max_fails)
        fed_spout = type("FedSpout", (_FedSpout,), {"max_fails": max_fails})
        nodes[name] = replace(
            nodes[name], spec=replace(spec, component_class=fed_spout, args=[feed])
        )
    return replace(plan, nodes=nodes)
