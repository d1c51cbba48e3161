"""Word count with spouts and bolts: every line is tracked, and every word is a tuple.

python -m benchmarks.word_counts.with_core FILE
"""

import json
import sys
from collections import Counter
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
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup.values[0]] += 1

    def finish(self) -> None:
        print(json.dumps(self.counts))


class WordCount(Topology):
    lines = Lines.spec()
    words = Split.spec(inputs=[lines])
    counts = Count.spec(inputs={words: Grouping.fields("word")})


if __name__ == "__main__":
    rainband.run(WordCount, config={"path": sys.argv[1]})
