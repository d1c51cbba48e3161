"""What an aggregate's keys cost: memory for each, and the longest that a checkpoint takes.

python -m benchmarks.state_growth

Each case runs in a process of its own. It needs Linux.
"""

import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from typing import Any

import click
import polars as pl

from benchmarks.measure import check
from benchmarks.tables import Row, show_table
from rainband import Flow, agg
from rainband.connectors import Chunk, Reading, Source, call_each
from rainband.flow import DataStream

ROWS_PER_BATCH = 20_000
CASES: dict[str, Callable[[DataStream[Any]], DataStream[Any]]] = {
    "`agg`, integer keys": lambda rows: rows.key_by("n").agg(count=agg.count(), sum=agg.sum("n")),
    "`agg`, text keys": lambda rows: rows.key_by("id").agg(count=agg.count(), sum=agg.sum("n")),
    "`count`, text keys from a function": lambda rows: rows.key_by(lambda row: row["id"]).count(),
}


class Keys(Source[Any]):
    """Gives every key three times. Before it ends, it notes the process's peak memory."""

    may_block = False

    def __init__(self, keys: int) -> None:
        self._keys = keys
        self.times: list[float] = []
        self.peaks: list[int] = []

    def read(self, reading: Reading) -> Iterator[Chunk]:
        for start in range(0, 3 * self._keys, ROWS_PER_BATCH):
            n = pl.int_range(start, start + ROWS_PER_BATCH) % self._keys
            self.times.append(time.perf_counter())
            self.peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
            yield Chunk(pl.select(n=n, id=pl.format("user-{}", n + 10**7)), start)


def measure(case: str, keys: int) -> Row:
    flow, source, counted = Flow("growth"), Keys(keys), list[int]()
    CASES[case](flow.read(source)).map_batch(lambda rows: [len(rows)]).write(
        call_each(counted.append)
    )
    with tempfile.TemporaryDirectory() as state:
        flow.run(state=state, config={"rainband.batch.size": ROWS_PER_BATCH})
    check(sum(counted) == keys, f"{case} gave {sum(counted):,} keys")
    # Earlier batches load code and fill buffers, whatever the state.
    warm = min(5, len(source.peaks) - 1)
    return {
        "": case,
        "Peak bytes a key": f"{(source.peaks[-1] - source.peaks[warm]) / keys:,.0f}",
        "Longest pause, s": f"{max(b - a for a, b in pairwise(source.times[1:])):.2f}",
    }


@click.command(help=__doc__)
@click.option("--keys", default=1_000_000, type=click.IntRange(2 * ROWS_PER_BATCH))
def main(keys: int) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        show_table(
            "state-growth", (processes.submit(measure, case, keys).result() for case in CASES)
        )


if __name__ == "__main__":
    main()
