import polars as pl
import pytest

from rainband import Flow, UsageError, agg
from rainband.connectors import read_jsonl, read_live, read_values, write_list
from rainband.testing import FlowDriver
from tests.flow.support import driven, result_of

ORDERS = [
    {"id": 1, "shop": "a", "at": 0},
    {"id": 2, "shop": "a", "at": 5},
    {"id": None, "shop": "b", "at": 6},
]
PAYMENTS = [{"order": 1, "shop": "a", "at": 70}, {"order": None, "shop": "b", "at": 71}]


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize(
    "keys",
    [
        {"left_on": "id", "right_on": "order"},
        {"left_on": ["id", "shop"], "right_on": ["order", "shop"]},
        {"on": "shop"},
    ],
)
def test_rows_are_those_of_polars(keys, how):
    rows = result_of(lambda left, right: left.join(right, how=how, **keys), ORDERS, PAYMENTS)
    expected = pl.DataFrame(ORDERS).join(pl.DataFrame(PAYMENTS), how=how, **keys).to_dicts()
    assert sorted(map(repr, rows)) == sorted(map(repr, expected))


def test_keys_of_different_widths_match_and_of_different_kinds_are_refused():
    def joined(dtype):
        def build(left, right):
            return left.join(right, left_on="id", right_on=pl.col("order").cast(dtype)).select("id")

        return result_of(build, ORDERS, PAYMENTS, tasks=1)

    assert joined(pl.UInt8) == joined(pl.Float64) == [{"id": 1}]
    with pytest.raises(UsageError, match="Int64 on the left and String on the right"):
        joined(pl.String)


def test_a_left_join_has_the_right_columns_though_no_right_row_passes():
    def build(left, right):
        return left.join(right.filter(pl.col("at") < 0), "shop", "left").select("order")

    assert result_of(build, ORDERS, PAYMENTS) == [{"order": None}] * 3


def test_an_order_is_unpaid_when_its_time_is_up_though_no_payment_ever_came():
    flow = Flow("test")
    orders = flow.read(read_live([]), time="at", idle=1, name="orders")
    payments = flow.read(read_live([], schema={"order": int, "at": int}), time="at", idle=1)
    paid = payments.select("order", paid_at="at")
    both = orders.join(paid, left_on="id", right_on="order", how="left", within="1m")
    both.filter(pl.col("paid_at").is_null()).select("id").write(write_list([]))
    driver = FlowDriver(flow, feed={"orders": ORDERS[:2], "read": []})
    driver.advance(60)
    assert driver.rows("write") == []
    driver.advance(60)
    assert driver.rows("write") == [{"id": 1}, {"id": 2}]


def test_a_window_after_a_join_goes_by_the_left_time_and_loses_no_row():
    flow = Flow("test")
    orders = [{"id": n, "at": n} for n in range(100)]
    payments = [{"id": n, "at": n + 25} for n in range(0, 100, 2)]
    right, left = (
        flow.read(read_values(rows), time="at", lateness=0) for rows in (payments, orders)
    )
    windows = left.join(right, "id", "left", within=30).key_by().tumbling(10)
    windows.agg(orders=agg.count(), paid=agg.count("at_right")).write(write_list([]))
    driver = FlowDriver(flow, tasks=2, config={"rainband.batch.size": 7})
    driver.run()
    assert [(row["orders"], row["paid"]) for row in driver.rows("write")] == [(10, 5)] * 10


def test_without_event_time_rows_are_held_by_the_clock():
    driver = driven(lambda a, b: a.join(b, "value", within=10), [1, 2], [], unbounded=True)
    for value in (1, 2):
        driver.advance(7)
        driver.feed("other", [value])
    driver.settle()
    assert driver.rows("out") == [{"value": 1}]


def test_a_state_that_did_not_hold_a_column_is_refused(tmp_path):
    def run(*columns):
        flow = Flow("test")
        orders = flow.read(read_values(ORDERS))
        orders.join(orders, "id").select(columns).write(write_list([]))
        flow.run(state=tmp_path / "state")

    run("id")
    with pytest.raises(UsageError, match="used columns"):
        run("id", "shop")


def test_a_later_run_does_not_join_a_table_twice(tmp_path):
    def run(orders):
        flow, rows = Flow("test"), []
        stream = flow.read(read_values(orders))
        stream.join(stream.key_by("shop").agg(n=agg.count()), "shop").write(write_list(rows))
        flow.run(state=tmp_path / "state")
        return [row["n"] for row in rows]

    assert run(ORDERS[:2]) == [2, 2]
    assert run(ORDERS[:2]) == []
    with pytest.raises(UsageError, match="would get them again"):
        run(ORDERS)


@pytest.mark.parametrize("tasks", [1, 2])
def test_records_of_one_batch_may_bring_new_columns(tmp_path, tasks):
    for n in range(20):
        (tmp_path / f"{n:02}.jsonl").write_text(f'{{"id": {n}, "at": {n}, "new{n // 3}": 1}}')
    flow = Flow("test")
    stream = flow.read(read_jsonl(tmp_path / "*"), time="at", lateness=1).map(dict)
    joins = stream.join(stream, "id", within=2), stream.join_asof(stream, by="id")
    stream.join(stream, "id").merge(*joins).select("id").write(write_list([]))
    driver = FlowDriver(flow, tasks=tasks)
    driver.run()
    assert sorted(row["id"] for row in driver.rows("write")) == sorted([*range(20)] * 3)
