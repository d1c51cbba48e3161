"""Count words, as in Storm's first tutorial.

rainband run examples/word_count.py
rainband run examples/word_count.py --option path=book.txt
"""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from rainband import Bolt, Grouping, ReliableSpout, Topology, Tuple

RHYME = """\
rain rain go away
come again another day
rain on the green grass and rain on the tree
rain on the house top but not on me
"""


class Lines(ReliableSpout):
    outputs = ["line"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.lines = read(storm_conf.get("path"))
        self.numbers = count(1)

    def next_tuple(self) -> None:
        line = next(self.lines, None)
        if line is None:
            self.done()
        else:
            self.emit([line], tup_id=next(self.numbers))


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup: Tuple) -> None:
        for word in tup.values.line.split():
            self.emit([word])


class Count(Bolt):
    outputs = ["word", "count"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        word = tup.values.word
        self.counts[word] += 1
        self.emit([word, self.counts[word]])


class Report(Bolt):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.latest: dict[str, int] = {}

    def process(self, tup: Tuple) -> None:
        self.latest[tup.values.word] = tup.values[1]

    def finish(self) -> None:
        for word, total in sorted(self.latest.items(), key=lambda item: (-item[1], item[0]))[:10]:
            print(f"{total:>8,}  {word}")


class WordCount(Topology):
    lines = Lines.spec()
    words = Split.spec(inputs=[lines], par=2)
    counts = Count.spec(inputs={words: Grouping.fields("word")}, par=3)
    report = Report.spec(inputs={counts: Grouping.GLOBAL})


def read(path: str | None) -> Iterator[str]:
    if path is None:
        yield from RHYME.splitlines()
    else:
        with Path(path).open(encoding="utf-8") as file:
            yield from file
