"""Jobs to watch and to rescale. Their config says how they behave, since workers import them."""

import os
import time
from pathlib import Path

from rainband import Bolt, Flow, Spout, Topology
from rainband.connectors import Chunk, Source, write_jsonl
from rainband.flow import Model
from rainband.flow.launch import Launchable

KEYS, BAD_EVERY = 50, 1000


class Counting(Spout):
    outputs = ["n"]
    n = 0

    def next_tuple(self):
        self.emit([self.n], tup_id=self.n)
        self.n += 1


class Quick(Bolt):
    outputs = ["n"]

    def process(self, tup):
        self.report_metric("pid", os.getpid())
        self.emit(tup.values)


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.002)
        assert tup.values.n != 3, "three"


class Chain(Topology):
    config = {"rainband.frame.size": 20}
    counting = Counting.spec()
    quick = Quick.spec(inputs=[counting])
    slow = Slow.spec(inputs=[quick])


class Numbers(Source):
    """It counts until the file `end` appears."""

    may_block = False

    def __init__(self, end):
        self._end = end

    def read(self, reading):
        at = reading.position or 0
        while not self._end.exists():
            yield Chunk(list(range(at, at := at + min(reading.length, 500))), at)

    def metrics(self):
        lag = {"behind_secs": 2.5, "state": "live", "gaps": 1}
        return {"lag": {"counter": lag}, "pid": os.getpid()}


class Checksum(Model):
    """It depends on every row so far, and on their order."""

    value = 0

    def apply(self, row):
        self.value = (31 * self.value + row[1]) % 1_000_003
        return [*row, self.value]

    def save(self):
        return self.value

    def restore(self, saved):
        self.value = saved

    def conclude(self):
        yield "concluded"


def check(number):
    time.sleep(0.005 * (number % 100 == 0))
    return number + 0 // (number % BAD_EVERY)


def add(total, number):
    return (total := (total or 0) + number), (number, total)


class _Sums(Launchable):
    name = "sums"

    def graph(self, config):
        folder, flow = Path(config["folder"]), Flow(self.name)
        numbers = flow.read(Numbers(folder / "end"), name="numbers").map(check, name="check")
        keyed = numbers.key_by(lambda number: number % KEYS)
        rows = keyed.stateful_map(add, name="add").through(Checksum, replicated=True, name="sum")
        rows.map(lambda row: {"row": row}).write(write_jsonl(folder / "rows.jsonl"), name="rows")
        counts = keyed.count()
        counts.write(write_jsonl(folder / "counts.jsonl"), name="counts")
        asked = flow.panel("count", kind="counter").map(int).key_by(int).lookup(counts)
        asked.reply(lambda pairs: pairs[0][1] or 0)
        return flow.graph(config)


sums = _Sums()


def sums_config(folder):
    return {"folder": str(folder), "rainband.checkpoint.secs": 0.2}
