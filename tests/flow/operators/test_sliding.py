"""Sliding windows that merge panes, against those that add a record to each of its windows."""

import json
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rainband import Flow, UsageError
from rainband.connectors import read_values, write_list
from tests.flow.support import driven, first, in_seconds, result_of, second

RECORDS = st.lists(st.tuples(st.sampled_from("ab"), st.integers(-20, 60)), max_size=30)


def add_time(times, record):
    times.setdefault(record[1] % 2, []).append(record[1])
    return times


def adopt_times(times, others):
    """Changes its first argument, and may make lists of the second part of it."""
    for parity, own in others.items():
        if times.setdefault(parity, own) is not own:
            times[parity] += own
    return times


def all_times(times):
    return sorted(time for own in times.values() for time in own)


@settings(max_examples=40)
@example([("a", 5000), ("a", 4995), ("b", 1), ("a", 2), ("a", 4990)], (10, 3), 0, 1, 2, 9)
@given(
    RECORDS,
    st.sampled_from([(10, 5), (10, 3), (7, 6), (33, 1)]),
    st.sampled_from([None, 0, 8]),
    st.sampled_from([1, 4, 100]),
    st.integers(1, 3),
    st.integers(0, 30),
)
def test_panes_change_no_result(records, shape, lateness, batch_size, tasks, crash_after):
    def windows(merge):
        def build(stream):
            assigned = stream.key_by(first).sliding(*shape, time=second, lateness=lateness)
            return assigned.aggregate(dict, add_time, merge, finish=all_times)

        driver = driven(build, records, batch_size=batch_size, tasks=tasks)
        for _ in range(crash_after):
            driver.step()
        driver.crash()
        driver.run()
        return driver.rows("out")

    assert windows(adopt_times) == windows(None)


def test_a_record_is_added_once_and_a_window_merges_few_totals():
    calls = Counter()

    def counting(name, function):
        return lambda *args: calls.update([name]) or function(*args)

    def build(times):
        windows = times.key_by(bool).sliding(1000, 1, time=int, lateness=0)
        add, merge = counting("add", lambda n, _: n + 1), counting("merge", int.__add__)
        return windows.aggregate(int, add, merge)

    rows = result_of(build, range(1, 2001))
    assert sum(row.value for row in rows) == 2000 * 1000
    assert calls["add"] == 2000
    assert calls["merge"] < 12 * len(rows)


def test_panes_are_merged_in_order_of_time():
    def build(times):
        windows = times.key_by(bool).sliding(7, 1, time=int, lateness=0)
        return windows.aggregate(list, lambda own, time: [*own, time], list.__add__)

    for _, start, end, times in in_seconds(result_of(build, range(1, 30))):
        assert times == [time for time in range(1, 30) if start <= time < end]


def test_a_call_sees_the_windows_that_are_still_open():
    def build(stream):
        counts = stream.key_by(first).sliding(30, 10, time=second, lateness=0).count()
        counts.expose("open")
        return counts

    driver = driven(build, [("a", 1), ("a", 2), ("b", 11), ("a", 12)], unbounded=True)
    driver.settle()
    driver.crash()
    assert [window["value"] for window in json.loads(driver.call("open", "a"))] == [3, 3, 1]


def test_merge_may_be_added_but_not_taken_from_open_panes(tmp_path):
    def run(times, merge):
        flow, rows = Flow("test"), []
        windows = flow.read(read_values(times)).key_by(bool).sliding(4, 2, time=int)
        windows.aggregate(int, lambda n, _: n + 1, merge).write(write_list(rows))
        flow.run(state=tmp_path)
        return [row.value for row in rows]

    assert run([1], None) == [1, 1]
    assert run([1, 2], int.__add__) == [1, 2, 1]
    with pytest.raises(UsageError, match="saved with merge="):
        run([1, 2, 3], None)
