import asyncio
import re

import polars as pl
import pytest

from rainband import ComponentError, UsageError
from tests.flow.support import driven, first, result_of, second

NUMBERS = [4, 2, 0, 1, 0, 4] * 5
INVERSES = [1, 2, 4, 1] * 5


async def _invert(number):
    await asyncio.sleep(0)
    return 4 // number


def _yield_inverse(number):
    yield 4 // number


def _stop_at_zero(number):
    return next(iter([4 // number] if number else []))


@pytest.mark.parametrize(
    "step",
    [
        lambda s: s.map(lambda n: 4 // n),
        lambda s: s.map(_stop_at_zero),
        lambda s: s.filter(lambda n: 4 // n).map(lambda n: 4 // n),
        lambda s: s.flat_map(_yield_inverse),
        lambda s: s.map_batch(lambda batch: [4 // n for n in batch]),
        lambda s: s.map_polars(lambda frame: (4 / frame["value"]).cast(pl.Int8)),
        lambda s: s.map_async(_invert),
        lambda s: s.key_by(lambda n: n % 2).stateful_map(lambda _, n: (n, 4 // n)),
        lambda s: s.key_by(lambda n: n or [n]).stateful_map(lambda _, n: (n, 4 // n)),
        lambda s: s.key_by(lambda n: n or float("nan")).stateful_map(lambda _, n: (n, 4 // n)),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_bad_record_is_a_dead_letter_once_and_its_neighbours_count_once(step, batch_size):
    driver = driven(step, NUMBERS, batch_size=batch_size)
    driver.step()
    driver.step()
    driver.crash()
    driver.run()
    assert driver.rows("out") == INVERSES
    assert [dead_letter["record"] for dead_letter in driver.dead_letters] == [0] * 10


@pytest.mark.parametrize("merge", [None, lambda a, b: a + b])
def test_what_a_failing_call_did_to_the_state_is_undone(merge):
    def add(total, record):
        total.append(record[1])
        total.append(4 // record[1])
        return total

    records = [("a", 1), ("b", 0), ("a", 0), ("a", 2), ("a", 0)] * 3
    driver = driven(lambda s: s.key_by(first).aggregate(list, add, merge), records)
    driver.run()
    assert driver.rows("out") == [("a", [1, 4, 2, 2] * 3)]
    assert len(driver.dead_letters) == 9


def test_a_dead_letter_has_the_step_the_error_and_the_users_line():
    driver = driven(lambda s: s.map(lambda row: row["id"], name="ids"), [{"id": 1}, {"no": b"id"}])
    driver.run()
    (dead_letter,) = driver.dead_letters
    assert (dead_letter["step"], dead_letter["record"], dead_letter["error"]) == (
        "ids",
        {"no": "id"},
        "KeyError: 'id'",
    )
    assert 'row["id"]' in dead_letter["traceback"]
    assert not re.search(r"\berror_handler\.py", dead_letter["traceback"])


def test_a_passing_error_is_retried():
    troubles = [ValueError(), ValueError()]

    def flaky(number):
        if number == 2 and troubles:
            raise troubles.pop()
        return number

    assert result_of(lambda s: s.map(flaky), [1, 2, 3]) == [1, 2, 3]


@pytest.mark.parametrize("count", [3, 500])
@pytest.mark.parametrize(
    "step",
    [
        lambda s: s.map(lambda n: 1 / n),
        lambda s: s.map_batch(lambda batch: [1 / n for n in batch]),
        lambda s: s.map_async(_invert),
        lambda s: s.key_by(str).sum(lambda n: None),
        lambda s: s.key_by(str).stateful_map(lambda _, n: n),
        lambda s: s.flat_map(str),
        lambda s: s.key_by(str).aggregate(set, set.add),
    ],
)
def test_a_step_that_fails_on_everything_stops_the_job(step, count):
    driver = driven(step, [0] * count, tasks=1)
    with pytest.raises(
        ComponentError, match="every record" if count == 3 else "100 failures in a row"
    ):
        driver.run()
    assert driver.dead_letters == []


def test_an_outage_gives_up_no_record():
    driver = driven(lambda s: s.map(lambda n: 1 // n), [1] * 50 + [0] * 200, tasks=1, batch_size=3)
    with pytest.raises(ComponentError, match="100 failures in a row"):
        driver.run()
    assert (len(driver.rows("out")), driver.dead_letters) == (48, [])


def test_a_bad_record_at_a_pause_in_the_input_holds_nothing_up():
    driver = driven(lambda s: s.map(lambda n: 1 // n), [1, 0], unbounded=True)
    driver.settle()
    assert (driver.rows("out"), len(driver.dead_letters)) == ([1], 1)


def test_one_keys_bad_records_among_good_ones_are_no_outage():
    driver = driven(lambda s: s.key_by(first).sum(second), [("a", 1), ("b", None)] * 1000)
    driver.run()
    assert driver.rows("out") == [("a", 1000)]
    assert len(driver.dead_letters) == 1000


def test_a_bad_record_in_many_windows_is_one_dead_letter():
    def build(amounts):
        return amounts.key_by(bool).sliding(200, 1, time=lambda _: 0).sum(float)

    driver = driven(build, [1, "none", 2])
    driver.run()
    assert [window.value for window in driver.rows("out")] == [3] * 200
    assert [dead_letter["record"] for dead_letter in driver.dead_letters] == ["none"]


def test_state_that_cannot_be_saved_is_named():
    driver = driven(lambda s: s.key_by(str).stateful_map(lambda *_: (object(), 1), name="odd"), "a")
    message = r"'odd' \(test_error_handler.py:\d+\): object is not plain"
    with pytest.raises(UsageError, match=message):
        driver.run()


def test_a_stateful_step_retries_an_error_that_may_pass():
    troubles = [ConnectionError()]

    def add(total, number):
        total.append(number)
        if number == 2 and troubles:
            raise troubles.pop()
        return total

    assert result_of(lambda s: s.key_by(bool).aggregate(list, add), [1, 2, 3]) == [
        (True, [1, 2, 3])
    ]


def test_an_async_call_that_hangs_names_its_timeout():
    driver = driven(lambda s: s.map_async(asyncio.sleep, timeout="50ms"), [0, 9])
    driver.run()
    assert "timeout=0.05 s" in driver.dead_letters[0]["error"]
