"""The engine for one worker's share of the tasks.

A frame that crosses to another worker starts a tree of its own there, whose outcome comes back as
that of the frame. So acks retrace the path of their frames, and no process has to see them all.
"""

import pickle
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple

from rainband.core.calls import Switchboard
from rainband.core.errors import ComponentError
from rainband.core.plan import Plan
from rainband.core.runtime.dead_letters import DeadLetter
from rainband.core.runtime.frames import Frame
from rainband.core.runtime.ledger import LATE_ACK_TIMEOUTS
from rainband.core.runtime.spout_task import SpoutTask
from rainband.engines.local.engine import Engine, Receipt, Tree, halting
from rainband.engines.local.workers.mailbox import Mailbox
from rainband.engines.local.workers.messages import Address, Peers, Settled, Taken, Transfer

FRAMES_AHEAD = 8
"""A task with this many of a worker's frames still to work through holds that worker back."""


class _Away(NamedTuple):
    receipt: Receipt
    worker: int
    sent_at: float


class WorkerEngine(Engine):
    has_queues = True

    def __init__(
        self,
        plan: Plan,
        dead_letter: Callable[[DeadLetter], None],
        calls: Switchboard,
        mailbox: Mailbox,
        worker: int,
        worker_of: Mapping[int, int],
    ) -> None:
        super().__init__(plan, time.monotonic, dead_letter, calls)
        self.frames = 0
        self.input_over = False
        self._mailbox, self._worker, self._worker_of = mailbox, worker, worker_of
        self._addresses: list[Address | None] = []
        downstream_first = (
            task for name in reversed(list(plan.nodes)) for task in self.task_ids[name]
        )
        self._queues = {
            task: deque[Callable[[], None]]() for task in filter(self.is_local, downstream_first)
        }
        self._ahead: Counter[int] = Counter()
        self._unsent: list[tuple[int, bytes]] = []
        self._away: OrderedDict[int, _Away] = OrderedDict()
        self._numbers = count()
        self._downstream: dict[str, set[int]] = {}
        for name in reversed(list(plan.nodes)):
            readers = [each.bolt for each in plan.subscriptions if each.source == name]
            tasks = ({*self.task_ids[bolt], *self._downstream[bolt]} for bolt in readers)
            self._downstream[name] = set().union(*tasks)

    @property
    def is_idle(self) -> bool:
        return not any(self._queues.values()) and not any(self._ahead.values())

    def wake(self) -> None:
        self._mailbox.wake()

    def is_local(self, task: int) -> bool:
        return self._worker_of[task] == self._worker

    def hear(self, message: Transfer | Taken | Settled | Peers) -> None:
        match message:
            case Transfer(task):
                self._queues[task].append(partial(self._process, message))
            case Taken(task, by) if by in self._addresses:
                self._ahead[task] -= 1
            case Settled(number, succeeded) if number in self._away:
                (self.ack if succeeded else self.fail)(self._away.pop(number).receipt)
            case Peers(addresses):
                self._meet(addresses)

    def step(self) -> bool:
        # Only what is downstream holds a task back, so the last with any work can always go on.
        # Taking that first also lets acks out, and so keeps the other workers busy.
        busy = False
        for task, queue in self._queues.items():
            if busy := bool(queue) and self._may_run(self.bolts[task].node.name):
                queue.popleft()()
                break
        too_old = self.now() - LATE_ACK_TIMEOUTS * self.plan.timeout_secs
        while self._away and next(iter(self._away.values())).sent_at < too_old:
            self._away.popitem(last=False)
        return super().step() or busy

    @property
    def _input_over(self) -> bool:
        return self.input_over and not any(self._queues.values())

    def _spouts_to_poll(self) -> Iterable[SpoutTask]:
        return (spout for spout in self.spouts.values() if self._may_run(spout.node.name))

    def _may_run(self, component: str) -> bool:
        return all(self._ahead[task] < FRAMES_AHEAD for task in self._downstream[component])

    def _process(self, transfer: Transfer) -> None:
        self.frames += 1
        trees = (
            []
            if transfer.number is None
            else [Tree(partial(self._settle, transfer.sender, transfer.number))]
        )
        with halting():
            self.send(transfer.task, transfer.frame, [frozenset(trees)])
        self._mailbox.send(
            transfer.sender, pickle.dumps(Taken(transfer.task, self._mailbox.address))
        )

    def _process_own(self, task: int, frame: Frame, receipt: Receipt) -> None:
        self.frames += 1
        self._ahead[task] -= 1
        with halting():
            self.bolts[task].receive(frame, receipt)

    def _settle(self, sender: Address, number: int, succeeded: bool) -> None:
        self._mailbox.send(sender, pickle.dumps(Settled(number, succeeded)))

    def _deliver(self, task: int, frame: Frame, receipt: Receipt) -> None:
        if self.is_local(task):
            if frame.sender in self.spouts:  # Or the spout could not keep other workers supplied.
                self._ahead[task] += 1
                self._queues[task].append(partial(self._process_own, task, frame, receipt))
            else:
                super()._deliver(task, frame, receipt)
            return
        number = next(self._numbers) if receipt else None
        try:
            content = pickle.dumps(Transfer(task, frame, self._mailbox.address, number), 5)
        except Exception as error:
            raise ComponentError(
                f"{self.task(frame.sender).node} emitted a value that cannot be pickled, so it "
                f"cannot reach another process: {error}"
            ) from None
        self.frames += 1
        self._ahead[task] += 1
        worker = self._worker_of[task]
        if number is not None:
            self._away[number] = _Away(receipt, worker, self.now())
        self._send_or_keep(worker, content)

    def _send_or_keep(self, worker: int, content: bytes) -> None:
        if address := self._addresses[worker]:
            self._mailbox.send(address, content)
        else:
            self._unsent.append((worker, content))

    def _meet(self, addresses: list[Address | None]) -> None:
        """Fail what a dead worker had, and send on what was kept for one that is back."""
        changes = enumerate(zip(self._addresses, addresses, strict=False))
        dead = {worker for worker, (old, new) in changes if old and old != new}
        self._addresses = addresses
        for number in [number for number, each in self._away.items() if each.worker in dead]:
            self.fail(self._away.pop(number).receipt)
        for task in (task for task, worker in self._worker_of.items() if worker in dead):
            self._ahead[task] = 0
        waiting, self._unsent = self._unsent, []
        for worker, content in waiting:
            self._send_or_keep(worker, content)
