"""Tracks the frames that a bolt has received, until all their tuples are acked or failed."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, repeat, starmap
from typing import Any

from rainband.core.plan import Node, TopologyPlan
from rainband.core.runtime.frames import Frame, Host, Lineage
from rainband.core.streams import Tuple, tuple_from, values_class

_POSITION_BITS = 32
"""A tuple's id is its delivery's number, followed by its position in that delivery."""


@dataclass(eq=False)
class FrameDelivery:
    """One received frame. Settles when all its tuples are acked or failed; fails if any failed."""

    number: int
    ids: range
    receipt: Any
    lineage: Lineage
    make_tuples: Callable[[], Iterator[Tuple]]
    """Creates the tuples lazily, which reduces the garbage collector's work."""
    expires_at: float
    failed: bool = False
    left_to_time_out: bool = False
    unsettled: int = field(init=False)

    def __post_init__(self) -> None:
        self.unsettled = len(self.ids)
        self._settled_flags = bytearray(len(self.ids))

    @cached_property
    def tuples(self) -> list[Tuple]:
        return list(self.make_tuples())

    def tuple_with(self, tup_id: int) -> Tuple:
        return self.tuples[tup_id - self.ids.start]

    def settle(self, tup_id: int) -> bool:
        """Mark a tuple as settled. Return whether it was unsettled."""
        position = tup_id - self.ids.start
        if tup_id not in self.ids or self._settled_flags[position]:
            return False
        self._settled_flags[position] = True
        self.unsettled -= 1
        return True

    def settle_all(self, ids: range) -> int:
        """Mark a range of tuples as settled. Return how many were unsettled."""
        positions = slice(ids.start - self.ids.start, ids.stop - self.ids.start)
        newly_settled = self._settled_flags[positions].count(False)
        self._settled_flags[positions] = b"\1" * len(ids)
        self.unsettled -= newly_settled
        return newly_settled


class BoltInbox:
    def __init__(self, plan: TopologyPlan, node: Node, host: Host) -> None:
        self._open: OrderedDict[int, FrameDelivery] = OrderedDict()
        self._numbers = count()
        # By then the spout has replayed the frame, so holding on would only leak memory.
        self._hold_secs = 2 * node.settings.timeout_secs
        self._sources = {
            (task, stream.name): (source, values_class(stream))
            for source, stream, _, bolt in plan.subscriptions
            if bolt == node.name
            for task in host.task_ids[source]
        }

    def open(self, frame: Frame, receipt: Any, now: float) -> FrameDelivery:
        number = next(self._numbers)
        first_id = number << _POSITION_BITS
        ids = range(first_id, first_id + sum(len(rows) for _, rows in frame.runs))

        def tuples() -> Iterator[Tuple]:
            return chain.from_iterable(self._runs_as_tuples(frame, first_id))

        delivery = FrameDelivery(number, ids, receipt, frame.lineage, tuples, now + self._hold_secs)
        self._open[number] = delivery
        return delivery

    def _runs_as_tuples(self, frame: Frame, next_id: int) -> Iterator[Iterator[Tuple]]:
        for stream, rows in frame.runs:
            source, values = self._sources[frame.sender, stream]
            constants = map(repeat, (source, stream, frame.sender))
            fields = zip(count(next_id), *constants, _fast_map(values, rows))
            yield _fast_map(tuple_from, fields)
            next_id += len(rows)

    def find(self, tup_id: int) -> FrameDelivery | None:
        """Return the open delivery that holds this tuple, or None."""
        return self._open.get(tup_id >> _POSITION_BITS)

    def deliveries_of(self, tups: Iterable[Tuple | int]) -> frozenset[FrameDelivery]:
        return frozenset(filter(None, map(self.find, map(id_of, tups))))

    def close(self, delivery: FrameDelivery) -> bool:
        """Forget a delivery. Return whether it was still open."""
        return self._open.pop(delivery.number, None) is not None

    def expired(self, now: float) -> list[FrameDelivery]:
        deliveries = []
        for delivery in self._open.values():
            if delivery.expires_at > now:
                break
            deliveries.append(delivery)
        return deliveries


def id_of(tup: Tuple | int) -> int:
    return tup.id if isinstance(tup, Tuple) else tup


def _fast_map(make: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, but faster for a class, since `zip` reuses one argument tuple for all calls."""
    return starmap(make, zip(items))  # noqa: RUF058
