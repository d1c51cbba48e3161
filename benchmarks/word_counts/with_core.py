"""Word count with spouts and bolts: lines are tracked, and each word and each update is a tuple.

python -m benchmarks.word_counts.with_core FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

import rainband
from benchmarks.word_counts.on_storm import Split
from rainband import Bolt, Grouping, ReliableSpout, Topology, Tuple


class Lines(ReliableSpout):
    outputs = ["line"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.file = Path(storm_conf["path"]).open(encoding="utf-8")  # noqa: SIM115
        self.lines = enumerate(self.file)

    def next_tuple(self) -> None:
        if numbered := next(self.lines, None):
            self.emit([numbered[1]], tup_id=numbered[0])
        else:
            self.done()

    def close(self) -> None:
        self.file.close()


class Count(Bolt):
    outputs = ["word", "count"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: dict[str, int] = {}

    def process(self, tup: Tuple) -> None:
        word = tup.values[0]
        count = self.counts[word] = self.counts.get(word, 0) + 1
        self.emit((word, count))


class LatestCounts(Bolt):
    """As Bytewax's sink does, it takes the updates in lists."""

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: dict[str, int] = {}

    def process_rows(self, rows: list[tuple[Any, ...]]) -> None:
        self.counts.update(rows)

    def finish(self) -> None:
        print(json.dumps(self.counts))


class WordCount(Topology):
    lines = Lines.spec()
    words = Split.spec(inputs=[lines])
    counts = Count.spec(inputs={words: Grouping.fields("word")})
    latest = LatestCounts.spec(inputs=[counts])


if __name__ == "__main__":
    rainband.run(WordCount, config={"path": sys.argv[1]})
