"""format_1.db is the state that `run(FIRST)` left in format 1. It is never made again."""

import shutil
from pathlib import Path

from rainband import Flow
from rainband.connectors import read_values, write_list
from rainband.flow import Model

FIRST = [3, 1, 4, 1, 5, 9, 2, 6]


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


def test_every_kind_of_step_goes_on_from_format_1(tmp_path):
    (saved := tmp_path / "saved").mkdir()
    shutil.copy(Path(__file__).with_name("format_1.db"), saved / "state.db")
    run(FIRST, fresh := tmp_path / "fresh")
    rows = run([*FIRST, 5, 8, 10], saved)
    assert rows == run([*FIRST, 5, 8, 10], fresh)
    assert (1, 6) in rows  # The count of odd numbers, of which this run has read one.
