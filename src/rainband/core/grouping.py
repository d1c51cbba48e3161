"""Groupings decide which of a bolt's tasks receive each tuple."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from operator import itemgetter
from typing import Any, ClassVar

from rainband.core.errors import TopologyError
from rainband.core.hashing import stable_hash
from rainband.core.streams import Row

Router = Callable[[Row], Sequence[int]]
Chooser = Callable[[Any, Sequence[int]], int | Iterable[int]]


@dataclass(frozen=True)
class Route:
    """What a grouping needs to know to route from one sending task to one subscribing bolt."""

    sender: int
    fields: Sequence[str]
    tasks: Sequence[int]
    local_tasks: Sequence[int]
    """The subset of `tasks` that runs in the sender's process."""


class Grouping(ABC):
    """How a stream is divided among the tasks of a bolt."""

    SHUFFLE: ClassVar["Grouping"]
    """Each task gets an equal share."""
    LOCAL_OR_SHUFFLE: ClassVar["Grouping"]
    """A shuffle over the tasks in the sender's process, or over all tasks if none is local."""
    NONE: ClassVar["Grouping"]
    """Any task will do. As in Storm, this is a shuffle."""
    ALL: ClassVar["Grouping"]
    """Every task gets every tuple."""
    GLOBAL: ClassVar["Grouping"]
    """The task with the lowest id gets every tuple."""
    DIRECT: ClassVar["Grouping"]
    """The sender names the task. Required for direct streams, and allowed only for them."""

    kind: ClassVar[str] = "CUSTOM"

    @abstractmethod
    def router(self, route: Route) -> Router:
        """Return a function from a tuple's values to its receivers' ids, out of `route.tasks`.

        Each sending task calls this once, so the function may keep state.
        """

    @staticmethod
    def fields(*names: str | Sequence[str]) -> "Grouping":
        """Return a grouping that sends tuples with equal values in these fields to one task."""
        groups = ([name] if isinstance(name, str) else name for name in names)
        flat = tuple(name for group in groups for name in group)
        if not flat:
            raise TopologyError('Grouping.fields() needs a field, as in Grouping.fields("word").')
        return FieldsGrouping(flat)

    @staticmethod
    def custom(choose: Chooser) -> "Grouping":
        """Return a grouping in which `choose(values, tasks)` picks one or more of `tasks`."""
        return _Custom(choose)


@dataclass(frozen=True)
class FieldsGrouping(Grouping):
    names: tuple[str, ...]
    kind = "FIELDS"

    def key_getter(self, fields: Sequence[str]) -> Callable[[Row], Any]:
        return itemgetter(*map(fields.index, self.names))

    def router(self, route: Route) -> Router:
        if len(route.tasks) == 1:
            return Grouping.ALL.router(route)
        key_of = self.key_getter(route.fields)
        choices = [(task,) for task in route.tasks]
        count = len(choices)
        return lambda row: choices[stable_hash(key_of(row)) % count]


class _Shuffle(Grouping):
    kind = "SHUFFLE"

    def router(self, route: Route) -> Router:
        tasks = self._candidates(route)
        # Senders start at different tasks, so that short streams spread out too.
        start = route.sender % len(tasks)
        turns = cycle([(task,) for task in (*tasks[start:], *tasks[:start])])
        return lambda _: next(turns)

    def _candidates(self, route: Route) -> Sequence[int]:
        return route.tasks


class _LocalOrShuffle(_Shuffle):
    kind = "LOCAL_OR_SHUFFLE"

    def _candidates(self, route: Route) -> Sequence[int]:
        return route.local_tasks or route.tasks


class _None(_Shuffle):
    kind = "NONE"


class _All(Grouping):
    kind = "ALL"

    def router(self, route: Route) -> Router:
        tasks = route.tasks
        return lambda _: tasks


class _Global(Grouping):
    kind = "GLOBAL"

    def router(self, route: Route) -> Router:
        lowest = (min(route.tasks),)
        return lambda _: lowest


class _Direct(Grouping):
    kind = "DIRECT"

    def router(self, route: Route) -> Router:
        return lambda _: ()


@dataclass(frozen=True)
class _Custom(Grouping):
    choose: Chooser

    def router(self, route: Route) -> Router:
        def tasks_for(row: Row) -> Sequence[int]:
            chosen = self.choose(row, route.tasks)
            return tuple(chosen) if isinstance(chosen, Iterable) else (chosen,)

        return tasks_for


Grouping.SHUFFLE = _Shuffle()
Grouping.LOCAL_OR_SHUFFLE = _LocalOrShuffle()
Grouping.NONE = _None()
Grouping.ALL = _All()
Grouping.GLOBAL = _Global()
Grouping.DIRECT = _Direct()
