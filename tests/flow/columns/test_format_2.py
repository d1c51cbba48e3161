"""format_2.db, which is never made again, is what `run` left when it failed at the time 40."""

import shutil
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

from rainband import ComponentError, Flow, agg
from rainband.connectors import read_values, write_list

RECORDS = [{"key": "abc"[n % 3], "n": n % 7, "at": n + n * 7 % 5} for n in range(80) if n % 13 < 9]
AGGREGATES = {
    name: getattr(agg, name)("n")
    for name in ("count", "sum", "min", "last", "count_distinct", "approx_count_distinct")
} | {"mean": agg.mean("n"), "std": agg.std("n"), "median": agg.quantile("n", 0.5)}
WRITTEN = {"sliding": 23, "sessions": 5, "join": 32}
"""How many rows each step had written by the last checkpoint."""


def run(state, tasks, fail_at=None):
    """Return the rows of each step, up to the failure."""

    def checked(record):
        if fail_at and record["at"] >= fail_at:
            raise SystemExit
        return record

    flow = Flow("format-2")
    records = flow.read(read_values(RECORDS), time="at", lateness=5).map(checked).select(pl.all())
    keyed = records.key_by("key")
    steps = {
        "table": keyed.agg(**AGGREGATES, name="table"),
        "sliding": keyed.sliding(12, 4, name="sliding-clock").agg(**AGGREGATES, name="sliding"),
        "sessions": keyed.sessions(5, name="sessions-clock").agg(**AGGREGATES, name="sessions"),
        "join": records.join(records.filter(pl.col("n") > 3), "key", "left", within=6, name="join"),
    }
    rows = {name: [] for name in steps}
    for name, stream in steps.items():
        rounded = stream.with_columns(pl.selectors.float().round(9))
        rounded.write(write_list(rows[name]), name=f"{name}-rows")
    config = {"rainband.tasks": tasks, "rainband.batch.size": 3, "rainband.checkpoint.secs": 1e-9}
    with suppress(*[ComponentError] * bool(fail_at)):
        flow.run(state=state, config=config)
    return rows


@pytest.mark.parametrize("tasks", [2, 3])
def test_open_windows_and_held_rows_resume(tmp_path, tasks):
    (state := tmp_path / "state").mkdir()
    shutil.copy(Path(__file__).with_name("format_2.db"), state / "state.db")
    resumed, whole = run(state, tasks), run(tmp_path / "whole", 1)
    assert resumed["table"] == whole["table"]
    for name, written in WRITTEN.items():
        assert resumed[name] == whole[name][written:]
