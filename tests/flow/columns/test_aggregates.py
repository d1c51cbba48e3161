import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from rainband import ComponentError, Flow, TopologyError, UsageError, agg
from rainband.connectors import read_live, read_values, write_list
from rainband.testing import FlowDriver
from tests.flow.support import EPOCH, driven, result_of

BIDS = [
    {"item": "pot", "price": 5, "at": 1},
    {"item": "tea", "price": 2, "at": 3},
    {"item": "pot", "price": 7, "at": 12},
]


def at(secs):
    return EPOCH + timedelta(seconds=secs)


def total_of(aggregate, values, dtype=None):
    stream = Flow("test").read(read_values(pl.Series("n", values, dtype).to_frame()))
    return stream.key_by().agg(total=aggregate).collect()["total"]


def test_rows_are_flat_with_keys_from_columns_expressions_or_a_function():
    def totals(*keys):
        return result_of(lambda s: s.key_by(*keys).agg(top=agg.max("price")), BIDS)

    assert totals() == [{"top": 7}]
    assert totals("item") == [{"item": "pot", "top": 7}, {"item": "tea", "top": 2}]
    assert totals("item", (pl.col("at") > 9).alias("late"))[0] == {
        "item": "pot",
        "late": False,
        "top": 5,
    }
    assert totals(lambda bid: bid["item"][0]) == [{"key": "p", "top": 7}, {"key": "t", "top": 2}]
    assert totals(lambda bid: (1, "a")) == [{"key_1": 1, "key_2": "a", "top": 7}]


def test_row_steps_take_keys_from_columns():
    assert result_of(lambda s: s.key_by("item").count(), BIDS) == [("pot", 2), ("tea", 1)]
    assert result_of(lambda s: s.key_by("item", "at").count(), BIDS)[0] == (("pot", 1), 1)


def test_nan_is_no_key():
    driver = driven(lambda s: s.key_by("value").agg(n=agg.count()), [1.0, float("nan"), 1.0])
    driver.run()
    assert driver.rows("out") == [{"value": 1.0, "n": 2}]
    assert "cannot group by NaN" in driver.dead_letters[0]["error"]


@pytest.mark.parametrize("tasks", [1, 3])
def test_a_key_whose_type_widens_stays_one_key(tasks):
    def build(stream):
        return stream.key_by("value").agg(n=agg.count(), kinds=agg.count_distinct("value"))

    rows = result_of(build, [None, 1, 2, 2.5, 1.0], tasks=tasks, batch_size=1)
    assert [tuple(row.values()) for row in rows] == [
        (None, 1, 0),
        (1, 2, 1),
        (2, 1, 1),
        (2.5, 1, 1),
    ]


def test_sums_are_exact():
    assert total_of(agg.sum("n"), [100, 100], pl.Int8).to_list() == [200]
    assert total_of(agg.sum("n"), [2**63 - 1, 5, -10]).to_list() == [2**63 - 6]
    cents = total_of(agg.sum("n"), [Decimal("9.99")] * 3, pl.Decimal(3, 2))
    assert cents.to_list() == [Decimal("29.97")]
    assert total_of(agg.sum("n"), [True, False, True]).to_list() == [2]
    assert total_of(agg.sum("n"), [timedelta(1)] * 2).to_list() == [timedelta(2)]


def test_a_sum_that_overflows_is_a_dead_letter():
    rows = [{"key": key, "n": n} for key, n in [("a", 2**62), ("a", 2**62), ("b", 1)]]
    driver = driven(lambda s: s.key_by("key").agg(total=agg.sum("n")), rows)
    driver.run()
    assert driver.rows("out") == [{"key": "b", "total": 1}]
    assert len(driver.dead_letters) == 1


def test_the_deviation_of_large_numbers_keeps_its_precision():
    values = [1e12 + n % 3 for n in range(300)]
    rows = result_of(lambda s: s.key_by().agg(std=agg.std("value")), values, batch_size=7)
    assert rows[0]["std"] == pytest.approx(pl.Series(values).std(), rel=1e-3)


def test_estimates_are_within_their_stated_errors():
    chance = random.Random(1)
    values = [chance.lognormvariate(0, 3) * chance.choice([-1, 1, 1]) for _ in range(30_000)]
    assert total_of(agg.approx_count_distinct("n"), values)[0] == pytest.approx(30_000, rel=0.025)
    for share in (0, 0.1, 0.5, 0.99, 1):
        exact = sorted(values)[int(share * (len(values) - 1))]
        assert total_of(agg.quantile("n", share), values)[0] == pytest.approx(exact, rel=0.01001)


def test_unbounded_input_gives_the_keys_that_changed():
    def build(stream):
        return stream.key_by("item").agg(bids=agg.count(), prices=agg.count_distinct("price"))

    driver = driven(build, BIDS[:2], unbounded=True)
    driver.settle()
    driver.crash()
    driver.feed("in", [BIDS[0]])
    driver.settle()
    assert [tuple(row.values()) for row in driver.rows("out")] == [
        ("pot", 1, 1),
        ("tea", 1, 1),
        ("pot", 2, 1),
    ]


def test_updates_cannot_be_aggregated():
    def build(stream):
        return stream.key_by("item").agg(n=agg.count()).key_by().agg(n=agg.sum("n"))

    assert result_of(build, BIDS) == [{"n": 3}]
    with pytest.raises(TopologyError, match="each update"):
        driven(build, BIDS, unbounded=True)


def test_calls_lookups_and_panels_see_a_table():
    flow = Flow("test")
    table = flow.read(read_values(BIDS)).key_by("item").agg(top=agg.max("price"))
    table.expose("top")
    table.show_table("Tops")
    table.show_counter("Items")
    table.show_line("History")
    flow.function("ask").key_by(str).lookup(table).map(lambda pair: pair.right).reply()
    flow.function("sum").flat_map(json.loads).key_by().agg(n=agg.sum("value")).reply()
    driver = FlowDriver(flow, tasks=3)
    driver.run()
    assert json.loads(driver.call("top", "pot")) == {"top": 7}
    assert json.loads(driver.call("top", "7")) is None
    assert json.loads(driver.call("top"))[1] == {"key": "tea", "value": {"top": 2}}
    assert json.loads(driver.call("ask", "tea")) == [{"top": 2}]
    assert [json.loads(driver.call("sum", "[1, 2]")) for _ in "ab"] == [[{"n": 3}]] * 2
    assert driver.panel("tops")["rows"] == [["pot", 7], ["tea", 2]]
    assert driver.panel("items")["value"] == 2
    assert [line["name"] for line in driver.panel("history")["series"]] == ["pot", "tea"]


def test_calls_and_panels_see_open_and_closed_windows():
    flow = Flow("test")
    bids = flow.read(read_live([]), time="at", lateness=0)
    windows = bids.key_by("item").tumbling(10).agg(top=agg.max("price"))
    windows.write(write_list([]))
    windows.expose("open")
    windows.show_table("Tops")
    windows.show_line("Line")
    driver = FlowDriver(flow, feed={"read": BIDS}, tasks=2)
    driver.settle()
    assert driver.rows("write") == [
        {"item": "pot", "start": at(0), "end": at(10), "top": 5},
        {"item": "tea", "start": at(0), "end": at(10), "top": 2},
    ]
    (window,) = json.loads(driver.call("open", "pot"))
    assert (window["start"], window["value"]) == (at(10).isoformat(), {"top": 7})
    assert [row[-1] for row in driver.panel("tops")["rows"]] == [7, 5, 2]
    assert {line["name"] for line in driver.panel("line")["series"]} == {"pot", "tea"}


def test_windows_without_event_time_close_by_the_clock():
    driver = driven(lambda s: s.key_by().tumbling(10).agg(n=agg.count()), BIDS, unbounded=True)
    driver.advance(9)
    assert driver.rows("out") == []
    driver.advance(2)
    assert [row["n"] for row in driver.rows("out")] == [3]


NOON = datetime(2024, 3, 4, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "times",
    [
        pl.Series([NOON]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"),
        pl.Series([NOON.replace(tzinfo=None)]).dt.cast_time_unit("ms"),
        pl.Series([NOON.timestamp() + 0.5]),
        pl.Series([int(NOON.timestamp())], dtype=pl.UInt32),
        pl.Series(["2024-03-04T13:00:00.1+01:00", "2024-03-04 12:00", "1709553600"]),
    ],
)
@pytest.mark.parametrize("time", ["at", pl.col("at"), lambda row: row["at"]])
def test_every_form_of_time_gives_the_same_window(times, time):
    stream = Flow("test").read(read_values(times.to_frame("at")), time=time)
    rows = stream.key_by().tumbling("1m").agg(n=agg.count()).collect().rows()
    assert rows == [(NOON, NOON + timedelta(minutes=1), len(times))]


@pytest.mark.parametrize(
    ("good", "bad"),
    [(1, 10**13), (1, None), (1.0, float("nan")), ("2024-03-04", "soon"), (date(2024, 3, 4), None)],
)
def test_a_row_without_a_usable_time_is_a_dead_letter(good, bad):
    def build(stream):
        return stream.key_by().tumbling("1d", time="value").agg(n=agg.count())

    driver = driven(build, [good, bad, good])
    driver.run()
    assert [row["n"] for row in driver.rows("out")] == [2]
    assert len(driver.dead_letters) == 1


def test_a_sources_time_reaches_row_windows_through_functions_and_projections():
    flow = Flow("test")
    prices = flow.read(read_values(BIDS), time="at").select("price").flat_map(dict.values)
    prices.key_by(lambda _: None).tumbling(10).sum(int).write(write_list([]))
    driver = FlowDriver(flow, tasks=2)
    driver.run()
    assert [(row.start, row.value) for row in driver.rows("write")] == [(at(0), 7), (at(10), 7)]


def test_a_window_never_falls_back_to_the_clock_when_event_time_is_lost():
    flow = Flow("test")
    bids = flow.read(read_values(BIDS), time="at")
    with pytest.raises(TopologyError, match=r"'map_batch' .* no longer have"):
        bids.map_batch(list).key_by("item").tumbling(10)
    with pytest.raises(TopologyError, match=r"'untimed' .* has no event time"):
        bids.merge(flow.read(read_values([]), name="untimed")).key_by("item").tumbling(10)


def sales_flow(rows, out, **aggregates):
    flow = Flow("sales")
    sales = flow.read(read_values(rows), time="at")
    aggregates = aggregates or {"n": agg.count(), "kinds": agg.count_distinct("price")}
    sales.key_by("item").agg(**aggregates).write(write_list(out[0]))
    sales.key_by("item").sliding(20, 10).agg(n=agg.count(), name="windows").write(
        write_list(out[1])
    )
    sales.join(sales, "at", within=1).select("price").write(write_list(out[2]))
    return flow


def test_state_moves_with_its_keys_when_the_tasks_change(tmp_path):
    rows, pairs = [], []
    for run, tasks in enumerate([2, 3, 1, 2, 2]):
        rows += [{"item": n, "price": run % 2, "at": n} for n in range(20)]
        totals, windows = [], []
        flow = sales_flow(rows, (totals, windows, pairs))
        flow.run(state=tmp_path / "state", config={"rainband.tasks": tasks})
        assert totals == [{"item": n, "n": run + 1, "kinds": min(run + 1, 2)} for n in range(20)]
        assert [row["n"] for row in windows] == [run + 1] * 40
        assert len(pairs) == 20 * (run + 1) ** 2


def test_a_state_with_other_aggregates_is_refused(tmp_path):
    sales_flow(BIDS, ([], [], []), n=agg.min("price")).run(state=tmp_path / "state")
    with pytest.raises(UsageError, match=r"made with aggregates = .*Min"):
        sales_flow(BIDS, ([], [], []), n=agg.max("price")).run(state=tmp_path / "state")


def test_a_flow_stops_if_no_record_has_a_usable_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = Flow("test").read(read_values([1_700_000_000_000] * 3), time="value")
    with pytest.raises(ComponentError, match=r"failed on every record.*milliseconds"):
        times.key_by().tumbling(1).agg(n=agg.count()).collect()


def test_few_values_are_counted_exactly_by_the_estimate():
    estimate = agg.approx_count_distinct("n")
    assert total_of(estimate, [0, 1, 1], pl.Datetime("ns"))[0] == 2
    assert total_of(estimate, [0.0, -0.0, None])[0] == 1


@pytest.mark.parametrize("name", ["*", ""])
def test_a_key_may_have_any_name(name):
    rows = result_of(lambda s: s.key_by(pl.first()).agg(n=agg.count()), [{name: 2}, {name: 1}])
    assert rows == [{name: 1, "n": 1}, {name: 2, "n": 1}]


def test_keys_keep_their_tasks_whether_or_not_they_repeat():
    def last_of_each(stream):
        return stream.key_by("key").agg(rows=agg.count(), last=agg.last("n"))

    keys = [*range(20), *list(range(4)) * 5]
    records = [{"key": f"key {key}", "n": n} for n, key in enumerate(keys)]
    rows = result_of(last_of_each, records, tasks=3, batch_size=20)
    assert sorted(row["rows"] for row in rows) == [1] * 16 + [6] * 4
