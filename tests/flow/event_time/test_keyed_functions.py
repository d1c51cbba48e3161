"""Timers, records in order of time, and expiry. A record is (key, time)."""

import pytest

from rainband import Flow, TopologyError, agg
from rainband.connectors import read_live
from tests.flow.support import driven, first, result_of, second


def remind(key, record):
    key.state = record[1]
    key.set_timer(100)
    yield record


def fired(key, name):
    yield key.key, key.time.timestamp(), f"timer {name}".strip()
    key.clear()


def processed(records, on_record=remind, on_timer=fired, *, time=second, **options):
    def build(stream):
        results = stream.key_by(first).process(on_record, on_timer, **options)
        results.expose("state")
        return results

    driver = driven(build, records, unbounded=True, time=time)
    driver.settle()
    return driver


def test_records_and_timers_come_in_order_of_time():
    driver = processed([("a", 5), ("b", 1), ("a", 0), ("b", 101), ("a", 106), ("c", 120)])
    assert driver.rows("out") == [
        ("a", 0),
        ("b", 1),
        ("a", 5),
        ("b", 101),
        ("a", 105, "timer"),
        ("a", 106),
    ]
    driver.crash()
    assert driver.call("state", "b") == "101"
    driver.run()
    assert driver.rows("out")[6:] == [
        ("c", 120),
        ("b", 201, "timer"),
        ("a", 206, "timer"),
        ("c", 220, "timer"),
    ]
    assert driver.call("state") == "[]"


def test_a_late_record_is_a_dead_letter_unless_records_come_as_they_arrive():
    records = [("a", 50), ("b", 51), ("a", 0)]
    assert [dead["record"] for dead in processed(records).dead_letters] == [["a", 0]]
    assert processed(records, in_order=False).rows("out") == records


def test_timers_have_names_and_can_be_cancelled():
    def on_record(key, record):
        key.set_timer(at=30, name="second")
        key.set_timer("20s", name="first")
        key.set_timer(25, name="never")
        key.cancel_timer("never")

    driver = processed([("a", 0), ("a", 1), ("b", 99)], on_record, lambda key, name: [name])
    assert driver.rows("out") == ["first", "second"]


def test_a_timer_that_sets_itself_again_fires_once_more_when_the_input_ends():
    def again(key, name):
        key.set_timer(100)
        return [key.time.timestamp()] * (key.key == "a")

    driver = processed([("a", 0), ("b", 1), ("b", 250)], lambda key, _: key.set_timer(100), again)
    driver.run()
    assert driver.rows("out") == [100, 200, 300]


@pytest.mark.parametrize("time", [None, second])
def test_a_processing_time_timer_follows_the_clock_through_a_crash(time):
    def on_record(key, record):
        key.set_timer("1m", clock="processing")

    driver = processed([("a", 0)], on_record, lambda key, _: [key.key], time=time, in_order=False)
    driver.advance(59)
    driver.crash()
    assert driver.rows("out") == []
    driver.advance(2)
    assert driver.rows("out") == ["a"]


def test_a_call_that_fails_changes_nothing():
    def on_record(key, record):
        key.state = key.state or []
        key.state.append(record[1])
        key.set_timer(5, name=str(record[1]))
        assert record[1] != 1

    def on_timer(key, name):
        key.state.append(name)
        assert name != "0"
        yield list(key.state)

    driver = processed([("a", 0), ("a", 1), ("a", 2), ("b", 99)], on_record, on_timer)
    assert driver.rows("out") == [[0, 2, "2"]]
    assert [dead["record"] for dead in driver.dead_letters] == [
        ["a", 1],
        {"key": "a", "timer": "0"},
    ]


@pytest.mark.parametrize(
    ("on_record", "on_timer", "remedy"),
    [
        (lambda key, _: key.set_timer(1), None, "needs on_timer="),
        (lambda key, _: key.set_timer(), fired, "either a duration or at="),
        (lambda key, _: {"a": 1}, None, "must return a list"),
        (lambda key, _: key.set_timer(1), lambda key, _: key.set_timer(at=0), "must be later"),
    ],
)
def test_a_mistake_with_a_timer_is_named(on_record, on_timer, remedy):
    driver = processed([("a", 0), ("b", 99)], on_record, on_timer)
    assert remedy in driver.dead_letters[0]["error"]


def test_a_window_after_timers_loses_no_row():
    def build(stream):
        outputs = stream.key_by(first).process(remind, fired)
        return outputs.key_by(lambda _: 0).tumbling(100).count().map(lambda row: row.value)

    driver = driven(build, [("a", 0), ("b", 1), ("c", 300)], unbounded=True, time=second)
    driver.settle()
    assert (driver.rows("out"), driver.dead_letters) == ([2, 2], [])


def test_sorted_rows_keep_their_key_columns():
    rows = [{"shop": "a", "at": at} for at in (3, 1, 2)]
    totals = result_of(
        lambda s: s.key_by("shop").in_time_order().agg(n=agg.count()), rows, time="at"
    )
    assert totals == [{"shop": "a", "n": 3}]


def test_sorting_needs_event_time():
    with pytest.raises(TopologyError, match="has no event time"):
        Flow("test").read(read_live([])).key_by(first).in_time_order()


@pytest.mark.parametrize("secs_between", [0, 1000])
def test_expiry_is_the_same_live_and_in_a_replay(secs_between):
    def build(stream):
        keyed = stream.key_by(first)
        (firsts := keyed.distinct(expire_after=100)).expose("seen")
        counts = keyed.stateful_map(lambda n, _: ((n or 0) + 1,) * 2, expire_after=100)
        return firsts.map(second).merge(counts.map(str))

    driver = driven(build, [], unbounded=True, time=second)
    for record in ("a", 0), ("a", 99), ("a", 100), ("a", 200), ("b", 400):
        driver.feed("in", [record])
        driver.advance(secs_between) if secs_between else None
    driver.settle()
    assert driver.rows("out") == [0, "1", "2", 100, "3", 200, "1", 400, "1"]
    assert [driver.call("seen", key) for key in "ab"] == ["null", "true"]
