from datetime import UTC, date, datetime, timedelta

import pytest

from rainband import Flow
from rainband.connectors import read_live, write_list
from rainband.testing import FlowDriver
from tests.flow.support import driven, first, in_seconds, result_of, second

NOW = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
YEAR = 365 * 86400


def at(*times, key="k"):
    return [(key, time) for time in times]


def counted(times, *, size=10, lateness=0, idle=None, **config):
    """A live flow that has had these times, with its windows and its late rows."""
    flow = Flow("test")
    keyed = flow.read(read_live([]), idle=idle, name="in").key_by(first)
    windows = keyed.tumbling(size, time=second, lateness=lateness)
    windows.count().write(write_list([]), name="out")
    windows.late.map(second).write(write_list([]), name="late")
    driver = FlowDriver(flow, feed={"in": at(*times)}, tasks=2, config=config)
    driver.settle()
    return driver


def test_on_bounded_input_nothing_is_late_by_default():
    rows = result_of(lambda s: s.key_by(first).tumbling(10, time=second).count(), at(95, 90, 3, 10))
    assert in_seconds(rows) == [("k", 0, 10, 1), ("k", 10, 20, 1), ("k", 90, 100, 2)]


def test_sliding_windows_overlap():
    rows = result_of(lambda s: s.key_by(first).sliding(10, 5, time=second).sum(second), at(1, 7))
    assert in_seconds(rows) == [("k", -5, 5, 1), ("k", 0, 10, 8), ("k", 5, 15, 7)]


def test_a_record_can_merge_two_sessions():
    def build(stream):
        return stream.key_by(first).sessions(10, time=second, lateness=60).count()

    rows = result_of(build, [*at(0, 18, 28, 9), *at(1, key="j")])
    assert in_seconds(rows) == [("j", 1, 11, 1), ("k", 0, 28, 3), ("k", 28, 38, 1)]


def test_each_window_has_its_own_top():
    def build(stream):
        return stream.key_by(first).tumbling(10, time=second, lateness=0).count().top(1)

    rows = result_of(build, [("a", 1), ("b", 2), ("b", 3), ("a", 11)])
    assert in_seconds(rows) == [(None, 0, 10, [("b", 2)]), (None, 10, 20, [("a", 1)])]


def test_times_may_be_spelled_in_several_ways():
    day = datetime(2024, 3, 4, tzinfo=UTC)
    times = [
        day,
        day.replace(tzinfo=None),
        date(2024, 3, 4),
        "2024-03-04T01:00+01:00",
        day.timestamp(),
        str(day.timestamp()),
    ]
    (row,) = result_of(lambda s: s.key_by(first).tumbling("100ms", time=second).count(), at(*times))
    assert row == ("k", day, day + timedelta(milliseconds=100), 6)


@pytest.mark.parametrize(
    "spell",
    [
        lambda time: time,
        lambda time: time.replace(tzinfo=None),
        lambda time: time if time.second % 2 else time.replace(tzinfo=None),
        lambda time: time.isoformat(),
        lambda time: time.isoformat()[: None if time.second % 2 else -6],
        lambda time: time.isoformat()[:-6],
        lambda time: time.timestamp(),
        lambda time: str(time.timestamp()),
    ],
)
def test_a_batch_of_times_in_one_spelling_is_exact(spell):
    first_time = datetime(2023, 11, 26, 15, tzinfo=UTC)
    times = [first_time + timedelta(seconds=n, microseconds=n * 7) for n in range(5)]
    rows = result_of(
        lambda s: s.key_by(first).tumbling(1e-6, time=second).count(), at(*map(spell, times * 3))
    )
    assert [(row.start, row.value) for row in rows] == [(time, 3) for time in times]


@pytest.mark.parametrize("time", [1_700_000_000_000, "1701011212345"])
def test_a_time_in_milliseconds_is_named_as_such(time):
    driver = counted([1, time])
    assert "milliseconds" in driver.dead_letters[0]["error"]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_record_is_late_once_its_window_has_closed(batch_size):
    driver = counted([1, 14, 2, 15, 3, 11], lateness=5, **{"rainband.batch.size": batch_size})
    assert in_seconds(driver.rows("out")) == [("k", 0, 10, 2)]
    assert driver.rows("late") == [3]


def test_late_rows_that_no_step_reads_are_dead_letters():
    driver = driven(
        lambda s: s.key_by(first).tumbling(10, time=second, lateness=0).count(),
        at(1, 25, *[2] * 200),
    )
    driver.run()
    assert len(driver.dead_letters) == 200
    assert "it is late" in driver.dead_letters[0]["error"]


def test_windows_close_when_the_input_is_idle():
    driver = counted([3], lateness=5, idle=1)
    driver.advance(11)
    assert driver.rows("out") == []
    driver.crash()
    driver.advance(2)
    assert in_seconds(driver.rows("out")) == [("k", 0, 10, 1)]


def test_sessions_close_when_the_input_is_idle():
    driver = driven(
        lambda s: s.key_by(first).sessions(30, time=second).count(),
        at(1, 5),
        unbounded=True,
        idle=1,
    )
    driver.advance(39)
    assert driver.rows("out") == []
    driver.advance(2)
    assert in_seconds(driver.rows("out")) == [("k", 1, 35, 2)]


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize(("base", "ahead"), [(0, 86400), (0, 200 * YEAR), (NOW - 30, 90)])
def test_one_far_future_time_makes_nothing_late(place, base, ahead):
    times = [base + secs for secs in (1, 2, 3, 4, 5, 12)]
    driver = counted([*times[:place], base + ahead, *times[place:]])
    assert driver.rows("late") == []
    assert in_seconds(driver.rows("out")) == [("k", base, base + 10, 5)]


def test_a_real_jump_in_time_is_accepted():
    driver = counted([1, 2, YEAR, YEAR + 1, YEAR + 2, 3])
    assert in_seconds(driver.rows("out")) == [("k", 0, 10, 2)]
    assert driver.rows("late") == [3]


def test_processing_time_is_the_clocks():
    driver = driven(lambda s: s.key_by(str).tumbling("1m").count(), ["a", "a"], unbounded=True)
    driver.advance(59)
    driver.feed("in", ["a"])
    driver.advance(2)
    driver.feed("in", ["a"])
    driver.advance(60)
    assert in_seconds(driver.rows("out")) == [
        ("a", NOW, NOW + 60, 3),
        ("a", NOW + 60, NOW + 120, 1),
    ]


@pytest.mark.parametrize("strays", [[4e9] * 200, [4e9 + n for n in range(20)], [86400] * 200])
@pytest.mark.parametrize("before", [[], [1, 2]])
def test_copies_of_an_outlier_and_a_pause_make_nothing_late(strays, before):
    driver = counted([*before, *strays])
    driver.advance(2)
    driver.feed("in", at(3, 4, 12))
    driver.settle()
    assert driver.rows("late") == []
    assert in_seconds(driver.rows("out")) == [("k", 0, 10, len(before) + 2)]


def test_a_stream_that_really_is_in_the_future_is_accepted():
    driver = counted([4e9 + n for n in range(125)])
    assert [window.value for window in driver.rows("out")] == [10] * 12


def test_windows_can_feed_longer_ones():
    def build(stream):
        minutes = stream.key_by(first).tumbling("1m", time=second).count()
        return minutes.key_by(first).tumbling("5m", time=lambda w: w.start).sum(lambda w: w.value)

    driver = driven(build, at(1, 61, 200), unbounded=True, idle=1)
    driver.advance(400)
    assert in_seconds(driver.rows("out")) == [("k", 0, 300, 3)]
