"""Joins by event time. A record is (key, time)."""

import json
from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.flow.support import driven, first, second

RECORDS = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 200)), max_size=25, unique=True)


def left_join(**options):
    def build(left, right):
        return left.key_by(first).left_join(right.key_by(first), time=second, **options)

    return build


def looped(lefts, rights, within):
    for left in lefts:
        found = [
            right for right in rights if right[0] == left[0] and abs(right[1] - left[1]) <= within
        ]
        yield from ((left, right) for right in found or [None])


@settings(max_examples=25)
@example([("a", 90), ("a", 91)], [("a", 0), ("a", 1), ("a", 80)], True, 100, 0)
@given(RECORDS, RECORDS, st.booleans(), st.sampled_from([1, 3, 100]), st.integers(0, 20))
def test_a_backlog_is_joined_as_a_loop_would(lefts, rights, unbounded, batch_size, crash_after):
    if unbounded:  # Out of order, by less than the usual lateness.
        lefts, rights = (
            sorted(side, key=lambda record: record[1] // 10) for side in (lefts, rights)
        )
    driver = driven(left_join(within=20), lefts, rights, unbounded=unbounded, batch_size=batch_size)
    for _ in range(crash_after):
        driver.step()
    driver.crash()
    driver.run()
    assert driver.dead_letters == []
    assert sorted(map(tuple, driver.rows("out")), key=str) == sorted(
        looped(lefts, rights, 20), key=str
    )


@settings(max_examples=25)
@example([("a", 0), ("b", 40), ("c", 41), ("b", 90)], [("b", 40), ("c", 41), ("b", 90)], 100, 0)
@given(RECORDS, RECORDS, st.sampled_from([1, 3, 100]), st.integers(0, 20))
def test_a_window_waits_for_what_a_join_holds(lefts, rights, batch_size, crash_after):
    def build(left, right):
        times = left_join(within=50)(left, right).map(lambda pair: pair.left[1])
        return times.key_by(lambda _: "all").tumbling(5, time=lambda time: time).count()

    lefts, rights = (sorted(side, key=second) for side in (lefts, rights))
    driver = driven(build, lefts, rights, unbounded=True, batch_size=batch_size)
    for _ in range(crash_after):
        driver.step()
    driver.crash()
    driver.run()
    assert driver.dead_letters == []
    assert {row.start.timestamp(): row.value for row in driver.rows("out")} == Counter(
        left[1] // 5 * 5 for left, _ in looped(lefts, rights, 50)
    )


def test_records_are_held_until_both_sides_are_past_them():
    def build(left, right):
        (pairs := left_join(within=20, lateness=0)(left, right)).expose("held")
        return pairs

    driver = driven(build, [("a", 0), ("b", 1), ("c", 90)], [("a", 20)], unbounded=True)
    driver.settle()
    assert driver.rows("out") == [(("a", 0), ("a", 20))]
    driver.feed("other", [("d", 50), ("b", 2)])
    driver.settle()
    assert driver.rows("out")[1:] == [(("b", 1), None)]
    assert [driver.call("held", key) for key in "ab"] == ["null", "null"]
    (dead_letter,) = driver.dead_letters
    assert (dead_letter["record"], dead_letter["error"][:10]) == (["b", 2], "it is late")


def test_an_idle_side_that_never_has_a_record_holds_nothing_up():
    driver = driven(left_join(within="1m"), [("a", 0)], [], unbounded=True, idle=1)
    driver.advance(60)
    assert driver.rows("out") == []
    driver.advance(15)
    assert driver.rows("out") == [(("a", 0), None)]


def test_each_side_may_have_its_own_time():
    def build(left, right):
        return left.key_by(len).join(right.key_by(len), within=1, time=(first, second))

    driver = driven(build, [(5, 0)], [(0, 6), (5, 9)])
    driver.run()
    assert driver.rows("out") == [((5, 0), (0, 6))]


def test_one_key_may_hold_thousands_of_records_in_any_order():
    lefts, rights = ([("k", n * step % 1500) for n in range(3000)] for step in (7919, 6))
    driver = driven(left_join(within=1), lefts, rights[:300], batch_size=500)
    driver.run()
    assert Counter(driver.rows("out")) == Counter(looped(lefts, rights[:300], 1))


def test_one_busy_key_lets_go_of_its_oldest_records():
    def build(left, right):
        (pairs := left_join(within=1000, lateness=0)(left, right)).expose("held")
        return pairs

    driver = driven(build, [("k", n) for n in range(2500)], [("j", 2400)] * 2, unbounded=True)
    driver.feed("other", [("j", 2401)])
    driver.settle()
    assert driver.rows("out") == [(("k", n), None) for n in range(1401)]
    assert json.loads(driver.call("held", "k"))["left"] == [["k", n] for n in range(1401, 2500)]
