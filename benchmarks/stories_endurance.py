"""Whether `rainband stories --state` keeps its speed and its memory over millions of posts.

python -m benchmarks.stories_endurance POSTS

The posts come again in each lap, with new ids, new authors and new long words, and at 20 a second,
so that the window is full.
"""

import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks.laps import read_posts, write_laps
from benchmarks.measure import RAINBAND, check, resident_megabytes
from benchmarks.tables import show_table

_SAMPLE_SECS = 0.1


class Sample(NamedTuple):
    secs: float
    rows_bytes: int
    megabytes: float


@click.command(help=__doc__)
@click.argument("posts", type=click.Path(exists=True, path_type=Path))
@click.option("--laps", default=10, type=click.IntRange(2, 26))
@click.option("--limit", type=int, help="Use only the first posts, for a short run.")
def main(posts: Path, laps: int, limit: int | None) -> None:
    lap = read_posts(posts, limit)
    with tempfile.TemporaryDirectory() as name:
        stream, rows = Path(name, "posts.jsonl"), Path(name, "rows.jsonl")
        write_laps(lap, laps * len(lap), stream)
        samples = _watch(["stories", stream, "--out", rows, "--state", Path(name, "state")], rows)
        with rows.open("rb") as file:
            ends = np.cumsum(np.fromiter(map(len, file), np.int64))
    check(len(ends) == laps * len(lap), f"{len(ends):,} rows for {laps * len(lap):,} posts")

    # Rows come a checkpoint at a time, so a lap's end is found between two of those.
    secs, sizes, megabytes = np.array(samples).T
    grew = np.flatnonzero(np.diff(sizes)) + 1
    finishes = np.interp(ends[len(lap) - 1 :: len(lap)], sizes[grew], secs[grew])
    table = []
    for number, (began, ended) in enumerate(pairwise(finishes), 2):
        held = megabytes[np.searchsorted(secs, began) : np.searchsorted(secs, ended) + 1]
        table.append(
            {
                "Posts so far": f"{number * len(lap):,}",
                "Posts/s": f"{len(lap) / max(ended - began, _SAMPLE_SECS):,.0f}",
                "Median MB": f"{np.median(held):.0f}",
                "Peak MB": f"{max(held):.0f}",
            }
        )
    show_table("stories-endurance", table)


def _watch(arguments: list[object], rows: Path) -> list[Sample]:
    samples = []
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*RAINBAND, *map(str, arguments)], stdout=quiet, stderr=quiet) as job:
        while job.poll() is None:
            size = rows.stat().st_size if rows.exists() else 0
            samples.append(Sample(time.monotonic(), size, resident_megabytes(job.pid)))
            time.sleep(_SAMPLE_SECS)
    check(not job.returncode, "the command failed")
    return [*samples, Sample(time.monotonic(), rows.stat().st_size, samples[-1].megabytes)]


if __name__ == "__main__":
    main()
