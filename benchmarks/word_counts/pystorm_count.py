"""Counting, as a stock pystorm component: one message for each tuple."""

from collections import Counter
from typing import Any

from pystorm import Bolt

from benchmarks.word_counts.workload import folder_of, leave_note


class Count(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.folder = folder_of(conf)
        self.counts: Counter[str] = Counter()

    def process(self, tup: Any) -> None:
        self.counts[tup.values[0]] += 1

    def process_tick(self, tup: Any) -> None:
        if (self.folder / "secs.json").exists():
            leave_note(self.folder / f"counts-{self.task_id}.json", self.counts)


Count().run()
