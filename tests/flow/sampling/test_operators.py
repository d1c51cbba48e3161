import json

import pytest

from rainband import Flow
from rainband.apps.sampling import Sampler
from rainband.connectors import read_lines, read_values, write_list
from rainband.core.errors import TopologyError, UsageError
from rainband.testing import FlowDriver


def plain_samples(rows, size, window=None, **labels):
    sampler = Sampler(size, seed=7, window=window)
    sampler.add(rows, **labels)
    return sampler.samples()


def unbounded():
    flow = Flow("live")
    return flow, flow.read(read_lines("never.txt", follow=True))


@pytest.mark.parametrize("tasks", [1, 3])
def test_it_equals_the_plain_class_across_crashes(tasks):
    flow, rows = Flow("thirds"), list(range(3000))
    sampled = flow.read(read_values([])).sample(5, by=lambda n: n % 3, seed=7)
    sampled.write(write_list([]), name="rows")
    sampled.updates().write(write_list([]), name="samples")
    driver = FlowDriver(flow, feed={"read": []}, tasks=tasks)
    for start in range(0, 3000, 500):
        driver.feed("read", rows[start : start + 500])
        driver.step()
        driver.crash()
    driver.run()
    expected = plain_samples(rows, 5, groups=[n % 3 for n in rows])
    assert driver.rows("samples") == expected
    assert driver.rows("rows") == [row for sample in expected for row in sample.rows]


def test_a_window_of_event_time_and_a_record_without_one():
    flow, rows = Flow("recent"), list(range(1000))
    flow.read(read_values([])).sample(8, window=100, time=float, seed=7).write(write_list([]))
    driver = FlowDriver(flow, feed={"read": ["never", *rows]})
    driver.run()
    assert driver.rows("write") == plain_samples(rows, 8, window=100, times=rows)[0].rows
    assert len(driver.dead_letters) == 1


def test_the_random_seed_is_kept_with_the_state(tmp_path):
    def run(state, **options):
        flow, rows = Flow("kept"), []
        lines = flow.read(read_lines(tmp_path / "*.txt"))
        lines.sample(20, **options).write(write_list(rows))
        flow.run(state=tmp_path / state)
        return rows

    (tmp_path / "1.txt").write_text("".join(f"{n}\n" for n in range(1000)))
    first = run("state")
    assert first != run("other")
    (tmp_path / "2.txt").write_text("one more\n")
    assert len(set(first) & set(run("state"))) >= 19
    with pytest.raises(UsageError, match="has the seed"):
        run("state", seed=1)


def test_an_unbounded_sample_answers_calls_and_panels_and_forgets():
    flow, lines = unbounded()
    sampled = lines.sample(3, by=len, window="10m", seed=7)
    sampled.expose("recent")
    sampled.show()
    sampled.updates().write(write_list([]))
    driver = FlowDriver(flow, feed={"read": ["a", "bb", "cc"]})
    driver.advance(400)
    driver.feed("read", ["dd"])
    driver.settle()
    assert json.loads(driver.call("recent", "2")) == {
        "estimate": 3,
        "sampled": 3,
        "groups": [{"group": 2, "sampled": 3, "estimate": 3}],
        "rows": ["bb", "cc", "dd"],
    }
    assert driver.panel("sample-counter") == {"value": 4}
    driver.advance(300)
    assert driver.panel("sample-table")["rows"] == [["2", "dd"]]
    assert driver.rows("write")[-2:] == [(1, [], 0), (2, ["dd"], 1)]


def test_an_unbounded_sample_has_no_final_rows():
    flow, lines = unbounded()
    lines.sample(3).write(write_list([]))
    with pytest.raises(TopologyError, match=r"updates\(\)"):
        FlowDriver(flow, feed={"read": []})
