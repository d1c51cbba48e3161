"""Counts an unbounded stream of words, and answers DRPC calls about the counts.

rainband run examples/running_count.py
rainband call count rain
"""

import random
import time
from collections import Counter
from typing import Any

from rainband import Bolt, Function, Grouping, Spout, Topology, Tuple

WORDS = ["rain", "rain", "rain", "wind", "wind", "hail"]


class Words(Spout):
    outputs = ["word"]
    due = 0.0

    def next_tuple(self) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + 0.01
            self.emit([random.choice(WORDS)])


class Count(Bolt):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        if tup.component == "words":
            self.counts[tup.values.word] += 1
        elif tup.values.args:
            self.reply(tup.values.request, self.counts[tup.values.args])
        else:
            raise ValueError("name a word to count")


class RunningCount(Topology):
    words = Words.spec()
    count = Function.spec()
    # Equal keys go to the same task, so a call about a word reaches the task that counts it.
    counts = Count.spec(
        inputs={words: Grouping.fields("word"), count: Grouping.fields("args")}, par=2
    )
