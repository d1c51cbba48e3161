"""Knows when a task has all of a batch, or all the answers to a call. A state machine: no I/O."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rainband.flow.runtime.messages import Batch, Part


class Completion:
    """For one attempt. Parts may come late, in any order, and more than once."""

    def __init__(self, first: int, senders: int) -> None:
        self._next, self._senders = first, senders
        self._parts: dict[int, dict[int, dict[int, Part]]] = defaultdict(lambda: defaultdict(dict))
        self._whole_senders: dict[int, int] = defaultdict(int)

    def add(self, part: Part) -> bool:
        """Return whether it is new."""
        number = part.batch.number
        if number < self._next or part.sequence in (held := self._parts[number][part.sender]):
            return False
        held[part.sequence] = part
        self._whole_senders[number] += len(held) == part.total
        return True

    def take_whole(self) -> Iterator[tuple[Batch, list[list[Any]]]]:
        """The batches that are ready, in order, each with the contents from each sender."""
        while self._whole_senders.get(self._next) == self._senders:
            del self._whole_senders[self._next]
            senders = [held for _, held in sorted(self._parts.pop(self._next).items())]
            self._next += 1
            yield (
                senders[0][0].batch,
                [[held[n].content for n in range(len(held))] for held in senders],
            )
