"""Records that wait for their labels, and labels that came first. It knows only event time."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from rainband.flow.operators.base import KeyedState
from rainband.flow.operators.timers import Timers


class Lesson(NamedTuple):
    """A record that has had its prediction. It is saved as a plain tuple."""

    due: int
    """Its label's time, or else the end of its wait."""
    number: int
    """Of lessons that are due together, the earlier record's comes first."""
    x: Any
    guess: tuple[Any, ...]
    y: Any = None


class WaitingRoom:
    """`lessons` and `labels` are by id. An id's labels are (time, label), oldest first."""

    def __init__(self, lessons: KeyedState, labels: KeyedState, wait: int) -> None:
        self._lessons, self._labels, self._wait = lessons, labels, wait
        self._labelled: list[tuple[int, int, Any]] = []
        self._unlabelled: list[tuple[int, int, Any]] = []
        self._label_timers = Timers()
        for key, (due, number, _, _, y) in lessons.values.items():
            (self._unlabelled if y is None else self._labelled).append((due, number, key))
        heapify(self._labelled)
        heapify(self._unlabelled)
        for key, early in labels.values.items():
            for time, _ in early:
                self._label_timers.set(key, time + wait + 1)

    def __len__(self) -> int:
        return len(self._lessons.values)

    def __contains__(self, key: Any) -> bool:
        return key in self._lessons.values

    def add(self, key: Any, lesson: Lesson) -> None:
        early = self._labels.values.get(key, ())
        if early and early[0][0] <= lesson.due:
            lesson = lesson._replace(due=early[0][0], y=early[0][1])
            self._keep_labels(key, early[1:])
        self._lessons.put(key, tuple(lesson))
        queue = self._unlabelled if lesson.y is None else self._labelled
        heappush(queue, (lesson.due, lesson.number, key))

    def add_label(self, key: Any, time: int, y: Any) -> None:
        early = [*self._labels.values.get(key, ()), (time, y)]
        self._labels.put(key, sorted(early, key=lambda each: each[0]))
        self._label_timers.set(key, time + self._wait + 1)
        if key in self and (lesson := Lesson(*self._lessons.values[key])).y is None:
            self.add(key, lesson)

    def take_due(self, labelled_by: int, unlabelled_by: int) -> Iterator[tuple[Any, Lesson]]:
        """In order of time. A label may still come at the very end of a wait."""
        labelled, unlabelled = self._labelled, self._unlabelled
        while True:
            queues = [labelled] if labelled and labelled[0][0] <= labelled_by else []
            if unlabelled and unlabelled[0][0] < unlabelled_by:
                queues.append(unlabelled)
            if not queues:
                return
            due, number, key = heappop(min(queues, key=lambda queue: queue[0][:2]))
            if self._lessons.values.get(key, ())[:2] == (due, number):
                yield key, Lesson(*self._lessons.pop(key))

    def take_strays(self, now: int) -> Iterator[tuple[Any, int, Any]]:
        """The labels that no record has claimed within the wait."""
        for key in self._label_timers.take_due(now):
            early = self._labels.values.get(key, ())
            strays = [(key, time, y) for time, y in early if time + self._wait < now]
            if strays:
                self._keep_labels(key, early[len(strays) :])
                yield from strays

    def _keep_labels(self, key: Any, early: list[tuple[int, Any]]) -> None:
        if early:
            self._labels.put(key, early)
        else:
            self._labels.pop(key)
