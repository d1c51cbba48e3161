"""Many small topologies in one, since a start on Storm takes a while."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from probed import Probed

from rainband import BatchingBolt, Bolt, Function, Grouping, Spout, Stream, Topology

TICKS = "topology.tick.tuple.freq.secs"


@dataclass
class Point:
    x: float


def awkward_values():
    import numpy as np

    return [
        *(0.1 + 0.2, math.inf, 2**80, b"\x00\xff", "\ud83d \nend\n 東", Decimal("1.10"), None),
        *({"b": [1, (2,)], "a": {3}}, Point(1.5), np.arange(6, dtype=np.uint8).reshape(2, 3)),
    ]


def worker(task):
    """On Storm each task is a child of its worker."""
    return os.getppid() if "storm.id" in task.storm_conf else os.getpid()


class Numbers(Probed, Spout):
    outputs = ["n"]

    def __init__(self, count):
        self.left, self.going, self.pending = list(range(count))[::-1], False, 0

    def next_tuple(self):
        self.going = self.going or self.query("go")
        if not self.left:
            self.done()
        elif self.going:
            n = self.left.pop()
            self.pending += 1
            self.emit([n], tup_id=n)

    def ack(self, tup_id):
        self.report(f"{self.component_name} acked", tup_id, self.pending)
        self.pending -= 1

    def fail(self, tup_id):
        self.report(f"{self.component_name} failed", tup_id)
        super().fail(tup_id)


class Show(Probed, Bolt):
    def process(self, tup):
        index = self.tasks_of(self.component_name).index(self.task_id)
        self.report(self.component_name, index, tup.stream, *tup.values)

    def finish(self):
        self.report("finished", self.component_name)


class Deal(Bolt):
    outputs = ["n", "key", "worker", Stream(["n"], "odd"), Stream(["n"], "dealt", direct=True)]

    def process(self, tup):
        n = tup.values.n
        self.emit([n, n % 10 if n % 20 < 10 else float(n % 10), worker(self)])
        self.emit([n], "dealt", direct_task=self.tasks_of("direct")[n % 2])
        if n % 2:
            self.emit([n], "odd")


class Local(Probed, Bolt):
    def process(self, tup):
        self.report("local", tup.values.n, tup.values.worker == worker(self))


class Pack(Bolt):
    outputs = ["values", Stream(["n", "padding"], "bulky")]

    def process(self, tup):
        for n in range(5):
            self.emit([n, bytes([n]) * 500_000], "bulky")
        self.emit([awkward_values()])


class Unpack(Probed, Bolt):
    def process(self, tup):
        if tup.stream == "bulky":
            self.report("bulky", tup.values.n, len(tup.values.padding))
            return
        index = self.tasks_of(self.component_name).index(self.task_id)
        self.report(f"values {index}", worker(self), repr(tup.values[0]) == repr(awkward_values()))


class Relay(Bolt):
    outputs = ["n"]

    def process(self, tup):
        self.emit(tup.values)


class Picky(Probed, Bolt):
    def process(self, tup):
        if tup.values.n == 13:
            raise ValueError("unlucky")
        self.report("picky", tup.values.n)


class Forgetful(Bolt):
    auto_ack = False
    has_forgotten = False

    def process(self, tup):
        if self.has_forgotten:
            self.ack(tup)
        self.has_forgotten = True


class Pair(Bolt):
    outputs = ["n"]
    auto_ack = False
    waiting = None

    def process(self, tup):
        pair, self.waiting = [self.waiting, tup], None if self.waiting else tup
        if pair[0]:
            self.emit([0], anchors=pair)
            self.ack(pair[0])
            self.ack(pair[1])


class FailOnce(Bolt):
    has_failed = False

    def process(self, tup):
        if not self.has_failed:
            self.has_failed = True
            self.fail(tup)


class Batches(Probed, BatchingBolt):
    config = {TICKS: 0.2}

    def process_batch(self, key, tups):
        self.report("batch", len(tups))


class Answer(Bolt):
    auto_ack = False
    asked = Counter()

    def process(self, tup):
        args, request = tup.values
        self.asked[args] += 1
        if args == "raise":
            raise KeyError(f"asked {self.asked[args]} time")
        if args not in ("silent", "hang"):
            self.reply(request, {"length": len(args)} if args == "json" else args.upper())
        if args != "hang":
            self.ack(tup)


class Conformance(Topology):
    numbers = Numbers.spec(args=[200])
    deal = Deal.spec(inputs=[numbers])
    shuffle = Show.spec(inputs={deal: Grouping.SHUFFLE}, par=2)
    none = Show.spec(inputs={deal: Grouping.NONE}, par=2)
    fields = Show.spec(inputs={deal: Grouping.fields("key")}, par=2)
    all = Show.spec(inputs={deal: Grouping.ALL}, par=2)
    lowest = Show.spec(inputs={deal: Grouping.GLOBAL, deal["odd"]: Grouping.GLOBAL}, par=2)
    direct = Show.spec(inputs={deal["dealt"]: Grouping.DIRECT}, par=2)
    custom = Show.spec(inputs={deal: Grouping.custom(lambda v, tasks: tasks[v.n // 150])}, par=2)
    local = Local.spec(inputs={deal: Grouping.LOCAL_OR_SHUFFLE}, par=2)

    left, right = Numbers.spec(args=[1]), Numbers.spec(args=[1])
    pair = Pair.spec(inputs=[left, right])
    fail_once = FailOnce.spec(inputs=[pair])

    one = Numbers.spec(args=[1])
    pack = Pack.spec(inputs=[one])
    unpack = Unpack.spec(inputs={pack: Grouping.ALL, pack["bulky"]: Grouping.GLOBAL}, par=2)

    lost = Numbers.spec(args=[1])
    forgetful = Forgetful.spec(inputs=[lost])

    mixed = Numbers.spec(args=[50])
    relay = Relay.spec(inputs=[mixed])
    picky = Picky.spec(inputs=[relay])

    capped = Numbers.spec(args=[100], config={"topology.max.spout.pending": 20})
    batches = Batches.spec(inputs=[capped])

    shout = Function.spec()
    answer = Answer.spec(inputs=[shout])
