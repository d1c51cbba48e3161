"""States in format 1, which are never made again.

format_1.db is what `run(FIRST)` left. format_1_open.db is what `run_timed` left when it failed at
the time 40, with two tasks.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from rainband import ComponentError, Flow
from rainband.connectors import read_values, write_list
from rainband.flow import Model

FIRST = [3, 1, 4, 1, 5, 9, 2, 6]
TIMES = [n + n * 7 % 5 - 4 for n in range(80) if n % 13 < 9]
WRITTEN = {"panes": 64, "copies": 64, "tumbling": 7, "sessions": 11, "join": 56}
"""How many rows each step had written by the checkpoint of format_1_open.db."""


class Total(Model):
    total = 0

    def apply(self, number):
        self.total += number
        return self.total

    def save(self):
        return self.total

    def restore(self, saved):
        self.total = saved


def run(values, state):
    flow, rows = Flow("format-1"), []
    numbers = flow.read(read_values(values))
    keyed = numbers.key_by(lambda n: n % 2)
    keyed.count(name="count").merge(
        keyed.top(2, by=int, name="top"),
        keyed.latest(name="latest"),
        numbers.distinct(expire_after="5000w", name="distinct"),
        keyed.stateful_map(lambda before, n: (n, before), name="before"),
        keyed.left_join(keyed, within=1, time=int, lateness=9, name="join"),
        keyed.sliding(8, 4, time=int).sum(int, name="sliding"),
        keyed.sessions(3, time=int).count(name="sessions"),
        keyed.tumbling(2, time=int, lateness=9, name="clock").late,
        numbers.sample(3, seed=1),
        numbers.through(Total),
    ).write(write_list(rows))
    flow.run(state=state)
    return rows


def run_timed(state, tasks, fail_at=None):
    """Return the rows of each step, up to the failure."""

    def checked(time):
        assert time != fail_at
        return time

    flow = Flow("format-1")
    keyed = flow.read(read_values(TIMES)).map(checked).key_by(lambda time: time % 5)
    timing = {"time": int, "lateness": 4}
    windows = keyed.sliding(20, 3, **timing)
    others = keyed.stateful_map(lambda _, n: (None, n), name="others").key_by(lambda n: n % 4)
    steps = {
        "panes": windows.sum(int, name="panes"),
        "copies": windows.aggregate(list, lambda times, time: [*times, time], name="copies"),
        "tumbling": keyed.tumbling(25, name="clock", **timing).count(name="tumbling"),
        "sessions": keyed.sessions(7, name="gaps", **timing).count(name="sessions"),
        "join": keyed.left_join(others, within=6, name="join", **timing),
    }
    rows = {name: [] for name in steps}
    for name, stream in steps.items():
        stream.write(write_list(rows[name]), name=f"{name}-out")
    config = {"batch.size": 1, "checkpoint.secs": 1e-9, "max.failures.in.a.row": 1, "tasks": tasks}
    with suppress(ComponentError):
        flow.run(state=state, config={f"rainband.{key}": value for key, value in config.items()})
    return rows


def copy_of(name, folder):
    folder.mkdir()
    shutil.copy(Path(__file__).with_name(name), folder / "state.db")
    return folder


@pytest.mark.parametrize(("tasks", "later_tasks"), [(1, 3), (2, 2), (3, 1)])
def test_open_windows_and_joins_go_on_from_format_1(tmp_path, tasks, later_tasks):
    saved = copy_of("format_1_open.db", tmp_path / "saved")
    second, third = run_timed(saved, tasks, fail_at=TIMES[-14]), run_timed(saved, later_tasks)
    for name, rows in run_timed(None, 1).items():
        assert second[name] + third[name] == rows[WRITTEN[name] :]


def test_every_kind_of_step_goes_on_from_format_1(tmp_path):
    saved = copy_of("format_1.db", tmp_path / "saved")
    run(FIRST, fresh := tmp_path / "fresh")
    rows = run([*FIRST, 5, 8, 10], saved)
    assert rows == run([*FIRST, 5, 8, 10], fresh)
    assert (1, 6) in rows  # The count of odd numbers, of which this run has read one.
