"""The same word count twice: with Rainband's components, and with pystorm's."""

from collections import Counter
from typing import Any

from benchmarks.word_counts.workload import Stopwatch, folder_of, leave_note
from rainband import Bolt, Grouping, ShellBolt, ShellSpout, Spout, Topology, Tuple


class Lines(Spout):
    outputs = ["line"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.stopwatch = Stopwatch(storm_conf)
        self.lines = enumerate(self.stopwatch.lines)

    def next_tuple(self) -> None:
        if numbered := next(self.lines, None):
            self.emit([numbered[1]], tup_id=numbered[0])
        else:
            self.done()

    def ack(self, tup_id: int) -> None:
        self.stopwatch.acked()


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup: Tuple) -> None:
        for word in tup.values[0].split():
            self.emit([word])


class Count(Bolt):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup.values[0]] += 1

    def finish(self) -> None:
        leave_note(folder_of(self.storm_conf) / f"counts-{self.task_id}.json", self.counts)


class WithRainband(Topology):
    lines = Lines.spec()
    words = Split.spec(inputs=[lines], par=2)
    counts = Count.spec(inputs={words: Grouping.fields("word")}, par=2)


class WithPystorm(Topology):
    config = {"topology.max.spout.pending": 1000, "topology.tick.tuple.freq.secs": 1}
    lines = ShellSpout.spec(command="python3", script="pystorm_lines.py", outputs=["line"])
    words = ShellBolt.spec(
        command="python3", script="pystorm_split.py", inputs=[lines], outputs=["word"], par=2
    )
    counts = ShellBolt.spec(
        command="python3", script="pystorm_count.py", inputs={words: Grouping.fields("word")}, par=2
    )
