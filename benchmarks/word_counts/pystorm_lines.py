"""The spout, as a stock pystorm component: one message for each tuple."""

from typing import Any

from pystorm import Spout

from benchmarks.word_counts.workload import Stopwatch


class Lines(Spout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.stopwatch = Stopwatch(conf)
        self.lines = enumerate(self.stopwatch.lines)

    def next_tuple(self) -> None:
        if numbered := next(self.lines, None):
            self.emit([numbered[1]], tup_id=str(numbered[0]))

    def ack(self, tup_id: str) -> None:
        self.stopwatch.acked()


Lines().run()
