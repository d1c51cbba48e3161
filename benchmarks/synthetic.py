"""Generates the inputs of the word count and campaign benchmarks, with their right answers."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.word_counts.workload import make_lines

_LINES, _IMPRESSIONS = 500_000, 2_000_000
_DISTINCT_VALUES = {"cookie": 200_000, "campaign": 100, "product": 1_000}
_CLICK_RATE = 0.1
_REPEAT_RATE, _MAX_REPEAT_DISTANCE = 0.15, 5_000


def write_workload(folder: Path, scale: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write_words(folder, int(_LINES * scale))
    _write_impressions(folder, int(_IMPRESSIONS * scale))


def _write_words(folder: Path, line_count: int) -> None:
    counts = Counter[str]()
    with (folder / "words.txt").open("w") as file:
        for line in make_lines(line_count):
            print(line, file=file)
            counts.update(line.split())
    (folder / "words.json").write_text(json.dumps(counts))


def _write_impressions(folder: Path, row_count: int) -> None:
    random = np.random.default_rng(1)
    ids = {name: random.integers(size, size=row_count) for name, size in _DISTINCT_VALUES.items()}
    rows = pl.DataFrame(ids).select(
        *(pl.format(f"{name[:4]}{{}}", name).alias(name) for name in ids),
        click=pl.Series(random.random(row_count) < _CLICK_RATE),
    )
    # Some rows are copies of a recent row, so that clicks must be deduplicated.
    distances = random.integers(1, _MAX_REPEAT_DISTANCE, size=row_count)
    distances[random.random(row_count) >= _REPEAT_RATE] = 0
    rows = rows[np.maximum(np.arange(row_count) - distances, 0)]
    rows.write_csv(folder / "clicks.txt", separator=" ", include_header=False)

    clicks = pl.struct("cookie", "product").filter("click").n_unique()
    totals = rows.group_by("campaign").agg(clicks, pl.len())
    answers = {campaign: counts for campaign, *counts in totals.iter_rows()}
    (folder / "clicks.json").write_text(json.dumps(answers))
