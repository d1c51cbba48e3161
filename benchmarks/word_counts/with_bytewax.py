"""Running word counts with Bytewax: one update for each word, or with a combiner.

python -m benchmarks.word_counts.with_bytewax {stateful_map,combiner} FILE
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from bytewax import operators
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main

COMBINED_LINES = 50_000

Tally = tuple[str, int]


class LatestCounts(StatelessSinkPartition[Tally]):
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def write_batch(self, items: list[Tally]) -> None:
        self.counts.update(items)

    def close(self) -> None:
        print(json.dumps(self.counts))


class PrintAtEnd(DynamicSink[Tally]):
    def build(self, step_id: str, worker_index: int, worker_count: int) -> LatestCounts:
        return LatestCounts()


def each_word(flow: Dataflow, path: str) -> Any:
    lines = operators.input("read", flow, FileSource(path))
    return operators.flat_map("split", lines, lambda line: [(word, 1) for word in line.split()])


def combined(flow: Dataflow, path: str) -> Any:
    lines = operators.input("read", flow, FileSource(path, batch_size=COMBINED_LINES))
    return operators.flat_map_batch("combine", lines, tally)


def tally(lines: list[str]) -> Iterable[Tally]:
    return Counter(chain.from_iterable(map(str.split, lines))).items()


def add(total: int | None, more: int) -> tuple[int, int]:
    total = (total or 0) + more
    return total, total


def main(way: str, path: str) -> None:
    flow = Dataflow("word_count")
    tallies = {"stateful_map": each_word, "combiner": combined}[way](flow, path)
    operators.output("print", operators.stateful_map("count", tallies, add), PrintAtEnd())
    cli_main(flow)


if __name__ == "__main__":
    main(*sys.argv[1:])
