"""Validates and routes the tuples that a task emits, and batches them into frames."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rainband.core.grouping import FieldsGrouping, Route, Router
from rainband.core.hashing import stable_hashes
from rainband.core.plan import Node, Subscription, TopologyPlan
from rainband.core.runtime.frames import ANY_FOREIGN_TASK, Frame, Host, Lineage
from rainband.core.streams import DEFAULT_STREAM, Row, Stream, values_class

Emit = Callable[..., list[int] | None]
SAFE_KEY_TYPES = frozenset([str, int, bytes])
"""Hashing a key of these types cannot fail, so it can wait until a whole frame is routed."""


class _OutputStream(NamedTuple):
    stream: Stream
    width: int
    router: Router
    subscribers: frozenset[int]
    readers: list[Subscription]


class Outbox:
    """One task's output buffer. Raises inside the user's `emit`, so errors show the right line."""

    def __init__(self, plan: TopologyPlan, node: Node, task_id: int, host: Host) -> None:
        self.size = 0
        self.observer: Callable[[str, Row], None] | None = None
        self._task_id = task_id
        self._task_ids = host.task_ids
        self._runs_by_task: dict[int, list[tuple[str, list[Row]]]] = {}
        self._outputs: dict[str, _OutputStream] = {}
        for stream in node.streams.values():
            readers = [
                reader
                for reader in plan.subscriptions
                if reader.source == node.name and reader.stream is stream
            ]
            native = [reader for reader in readers if not plan.nodes[reader.bolt].is_foreign]
            routers = [make_router(reader, task_id, host) for reader in native]
            router = _combine(
                routers if native == readers else [*routers, lambda _: (ANY_FOREIGN_TASK,)]
            )
            tasks = frozenset(task for reader in readers for task in host.task_ids[reader.bolt])
            self._outputs[stream.name] = _OutputStream(
                stream, len(stream.fields), router, tasks, readers
            )
        # The two commonest shapes of the default stream, which `add_all` has shortcuts for.
        self._sole_task: int | None = None
        self._keyed: tuple[Callable[[Row], Any], Sequence[int]] | None = None
        match self._outputs.get(DEFAULT_STREAM):
            case _OutputStream(readers=[reader]) if not plan.nodes[reader.bolt].is_foreign:
                bolts = host.task_ids[reader.bolt]
                if len(bolts) == 1:
                    self._sole_task = bolts[0]
                elif isinstance(reader.grouping, FieldsGrouping):
                    self._keyed = reader.grouping.key_getter(reader.stream.fields), bolts

    def check(self, values: Sequence[Any], stream: str | None, direct_task: int | None) -> Row:
        """Return the values as a row, or raise if they do not suit the stream."""
        output = self._outputs.get(stream or DEFAULT_STREAM)
        if output is None:
            raise ValueError(
                f"emit() on the stream {stream or DEFAULT_STREAM!r}, which is not among the "
                f"component's outputs {list(self._outputs)}"
            )
        match values:
            case [*_]:  # Any sequence but text and bytes.
                pass
            case _:
                raise TypeError(f"emit() takes a list of values, not a {type(values).__name__}")
        if len(values) != output.width:
            raise ValueError(
                f"emit() got {len(values)} values for the fields {list(output.stream.fields)}"
            )
        if direct_task is not None or output.stream.direct:
            _check_direct(output, direct_task)
        return tuple(values)

    def add(self, row: Row, stream: str, direct_task: int | None) -> Sequence[int]:
        """Queue a checked row, and return the tasks that will get it."""
        output = self._outputs[stream]
        if direct_task is None:
            tasks = output.router(row)
        else:
            tasks = (direct_task,) if output.subscribers else ()
        for task in tasks:
            self._run(task, stream).append(row)
        self.size += 1
        if self.observer:
            self.observer(stream, row)
        return tasks

    def bulk_shape(self) -> tuple[int, int | None] | None:
        """Return the default stream's width and the index of its one hashed field, if any.

        Return None if routing cannot be deferred, since more than the key could make it fail.
        """
        output = self._outputs.get(DEFAULT_STREAM)
        if not output or output.stream.direct:
            return None
        keys = {
            name
            for reader in output.readers
            if isinstance(reader.grouping, FieldsGrouping) and len(self._task_ids[reader.bolt]) > 1
            for name in reader.grouping.names
        }
        if len(keys) > 1 or any(reader.grouping.kind == "CUSTOM" for reader in output.readers):
            return None
        return output.width, output.stream.fields.index(keys.pop()) if keys else None

    def add_all(self, rows: list[Row]) -> None:
        """Like `add` for each of these checked rows of the default stream, but faster."""
        shares: dict[int, list[Row]] = defaultdict(list)
        if self._sole_task is not None:
            shares[self._sole_task] = rows
        elif self._keyed and len(rows) >= len(self._keyed[1]):
            # With fewer rows than tasks, this set-up would cost more than it saves.
            key_of, tasks = self._keyed
            appends = [shares[task].append for task in tasks]
            count = len(tasks)
            for row, key_hash in zip(rows, stable_hashes(list(map(key_of, rows))), strict=True):
                appends[key_hash % count](row)
        elif (output := self._outputs[DEFAULT_STREAM]).subscribers:
            for row in rows:
                for task in output.router(row):
                    shares[task].append(row)
        for task, share in shares.items():
            if share:
                self._run(task, DEFAULT_STREAM).extend(share)
        self.size += len(rows)
        if self.observer:
            for row in rows:
                self.observer(DEFAULT_STREAM, row)

    def _run(self, task: int, stream: str) -> list[Row]:
        runs = self._runs_by_task.setdefault(task, [])
        if not runs or runs[-1][0] != stream:
            runs.append((stream, []))
        return runs[-1][1]

    def take(self, lineage: Lineage) -> dict[int, Frame]:
        """Empty the outbox into one frame for each receiving task."""
        runs_by_task, self._runs_by_task, self.size = self._runs_by_task, {}, 0
        return {task: Frame(self._task_id, runs, lineage) for task, runs in runs_by_task.items()}


def _check_direct(output: _OutputStream, direct_task: int | None) -> None:
    name = output.stream.name
    if not output.stream.direct:
        raise ValueError(f"direct_task needs the stream {name!r} to be Stream(..., direct=True)")
    if direct_task is None or (output.subscribers and direct_task not in output.subscribers):
        raise ValueError(
            f"emit() on the direct stream {name!r} needs a direct_task out of "
            f"{sorted(output.subscribers)}, not {direct_task!r}"
        )


def make_router(subscription: Subscription, sender: int, host: Host) -> Router:
    tasks = tuple(host.task_ids[subscription.bolt])
    local_tasks = tuple(filter(host.is_local, tasks))
    fields = subscription.stream.fields
    router = subscription.grouping.router(Route(sender, fields, tasks, local_tasks))
    if subscription.grouping.kind != "CUSTOM":
        return router
    named = values_class(subscription.stream)

    def checked(row: Row) -> Sequence[int]:
        chosen = router(named(row))
        if not all(task in tasks for task in chosen):
            raise ValueError(
                f"the grouping into {subscription.bolt!r} chose {list(chosen)}, "
                f"but must choose out of the task ids {list(tasks)}"
            )
        return chosen

    return checked


def _combine(routers: Sequence[Router]) -> Router:
    if len(routers) == 1:
        return routers[0]
    return lambda row: [task for router in routers for task in router(row)]
