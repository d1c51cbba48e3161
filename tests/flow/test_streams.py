import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import polars as pl
import pyarrow.compute as pc
import pytest

from rainband import CallError, Flow, TopologyError, UsageError
from rainband.connectors import read_live, read_values, write_csv, write_list, write_sqlite
from rainband.testing import FlowDriver
from tests.flow.support import driven, first, result_of, second

SALES = [("b", 5), ("a", 1), ("b", 2), ("c", 9), ("a", 3), ("b", 7)]


@dataclass(frozen=True)
class Order:
    id: int
    item: str


def test_stateless_steps_keep_the_order():
    def build(lines):
        return lines.flat_map(str.split).filter(lambda word: word != "go").map(str.upper)

    assert result_of(build, ["rain rain go", "", "away"] * 9) == ["RAIN", "RAIN", "AWAY"] * 9


def test_a_merge_restores_the_order_of_the_source():
    def build(numbers):
        even, odd = numbers.branch(lambda n: n % 2 == 0)
        return even.flat_map(lambda n: [n, n]).merge(odd, numbers.map(str))

    assert result_of(build, [1, 2, 3]) == [1, "1", 2, 2, "2", 3, "3"]


def test_bounded_sources_are_read_in_the_order_declared():
    assert result_of(lambda a, b: b.merge(a), [1, 2], [3], batch_size=1) == [1, 2, 3]


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [
        (lambda s: s.count(), [("a", 2), ("b", 3), ("c", 1)]),
        (lambda s: s.sum(lambda r: Decimal(r[1])), [("a", 4), ("b", 14), ("c", 9)]),
        (lambda s: s.latest(), [("a", ("a", 3)), ("b", ("b", 7)), ("c", ("c", 9))]),
        (
            lambda s: s.top(2, by=second).map(lambda entry: [n for _, n in entry.value]),
            [[3, 1], [7, 5], [9]],
        ),
        (
            lambda s: s.aggregate(str, lambda text, r: text + str(r[1])),
            [("a", "13"), ("b", "527"), ("c", "9")],
        ),
        (
            lambda s: s.aggregate(set, lambda seen, r: seen | {r[1] % 2}, set.union, finish=len),
            [("a", 1), ("b", 2), ("c", 1)],
        ),
        (lambda s: s.sum(second).top(2), [[("b", 14), ("c", 9)]]),
        (lambda s: s.count().key_by(lambda e: e.value > 1).count(), [(False, 1), (True, 2)]),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 100])
def test_bounded_input_gives_final_rows_in_order_of_key(aggregate, expected, batch_size):
    rows = result_of(lambda sales: aggregate(sales.key_by(first)), SALES, batch_size=batch_size)
    assert rows == expected


def test_equal_keys_are_one_and_mixed_keys_sort():
    rows = result_of(lambda s: s.key_by(lambda k: k).count(), ["a", (1, "x"), 1, None, 1.0, b"a"])
    assert rows == [(None, 1), (1, 2), ("a", 1), (b"a", 1), ((1, "x"), 1)]


def test_records_are_combined_before_the_shuffle():
    merges = []

    def merge(total, partial):
        merges.append(partial)
        return total + partial

    def build(ones):
        return ones.key_by(lambda _: "all").aggregate(int, lambda total, n: total + n, merge)

    assert result_of(build, [1] * 5000) == [("all", 5000)]
    assert 0 < len(merges) < 10


def test_unbounded_input_gives_updates_that_later_ones_do_not_change():
    def add(items, record):
        items.append(record[1])
        return items

    driver = driven(lambda s: s.key_by(first).aggregate(list, add), [("a", 1)], unbounded=True)
    driver.settle()
    driver.feed("in", [("b", 2), ("a", 3)])
    driver.settle()
    assert driver.rows("out") == [("a", [1]), ("a", [1, 3]), ("b", [2])]


def test_a_keyed_sink_gets_updates_before_bounded_input_ends(tmp_path):
    flow = Flow("test")
    counts = flow.read(read_values([])).key_by(str).count()
    counts.write(write_sqlite(tmp_path / "db", "counts", key=["key"]))
    driver = FlowDriver(flow, feed={"read": ["a"]})
    driver.settle()
    assert driver.rows("write") == [("a", 1)]


def test_the_top_of_a_live_table_follows_a_leader_that_falls():
    driver = driven(lambda s: s.key_by(first).sum(second).top(1), [], unbounded=True)
    for sale in [("a", 5), ("b", 3), ("c", 1), ("a", -4)]:
        driver.feed("in", [sale])
        driver.settle()
        driver.crash()
    assert driver.rows("out") == [[("a", 5)], [("b", 3)]]


def test_distinct_forgets_a_key_some_time_after_its_first_record():
    driver = driven(lambda s: s.distinct(expire_after="1m"), ["a", "b", "a"], unbounded=True)
    for wait in (40, 19, 2):
        driver.advance(wait)
        driver.crash()
        driver.feed("in", ["a"])
        driver.settle()
        assert driver.rows("out") == (["a", "b", "a"] if wait == 2 else ["a", "b"])


def test_state_expires_only_when_its_key_is_idle():
    def number(count, _):
        return (count := (count or 0) + 1), count

    driver = driven(
        lambda s: s.key_by(str).stateful_map(number, expire_after=60), [], unbounded=True
    )
    for wait in (50, 50, 61, 0):
        driver.feed("in", ["a"])
        driver.advance(wait)
    assert driver.rows("out") == [1, 2, 3, 1]


def test_returning_no_state_forgets_the_key():
    def pair_up(state, record):
        return (record[1], []) if state is None else (None, [(state, record[1])])

    assert result_of(lambda s: s.key_by(first).stateful_flat_map(pair_up), SALES) == [
        (5, 2),
        (1, 3),
    ]


def test_a_lookup_sees_a_table_that_was_read_first():
    def build(names, sales):
        return sales.key_by(first).lookup(names.key_by(first).latest()).map(second)

    rows = result_of(build, [("a", "Al"), ("c", "Cy")], SALES[:4])
    assert rows == [None, ("a", "Al"), None, ("c", "Cy")]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_joins_work_across_batches(batch_size):
    orders, payments = [Order(1, "tea"), Order(2, "jam"), Order(1, "pot")], [(1, 5), (3, 6), (1, 7)]

    def joined(join):
        def build(left, right):
            pairs = getattr(left.key_by(lambda order: order.id), join)(right.key_by(first))
            return pairs.map(lambda pair: (pair.left.item, pair.right and pair.right[1]))

        return result_of(build, orders, payments, batch_size=batch_size)

    assert joined("join") == [("tea", 5), ("pot", 5), ("tea", 7), ("pot", 7)]
    assert joined("left_join") == [*joined("join"), ("jam", None)]


def test_a_left_join_gives_up_on_a_match_after_a_while():
    def build(left, right):
        return left.key_by(first).left_join(right.key_by(first), within="1m")

    driver = driven(build, ["a1", "b1"], [], unbounded=True)
    driver.advance(30)
    driver.crash()
    driver.feed("other", ["aX"])
    driver.advance(31)
    driver.feed("other", ["bX"])
    driver.feed("in", ["a2"])
    driver.advance(600)
    assert driver.rows("out") == [("a1", "aX"), ("b1", None), ("a2", "aX")]


def test_whole_batch_steps_pass_columns_on():
    def build(sales):
        rows = sales.map(lambda sale: {"shop": sale[0], "n": sale[1]})
        doubled = rows.map_polars(lambda frame: frame.with_columns(pl.col("n") * 2))
        large = doubled.map_arrow(lambda table: table.filter(pc.field("n") > 9))
        return large.map_batch(lambda batch: [row["n"] for row in batch])

    assert result_of(build, SALES) == [10, 18, 14]
    assert result_of(lambda s: s.map_polars(lambda frame: frame["value"] + 1), [1, 2]) == [2, 3]


def test_async_calls_overlap_up_to_the_bound_and_keep_their_order():
    running, peaks = set(), []

    async def slowly(number):
        running.add(number)
        peaks.append(len(running))
        await asyncio.sleep(0.001 * (number % 3))
        running.remove(number)
        return -number

    rows = result_of(lambda s: s.map_async(slowly, concurrency=5), range(40))
    assert rows == [-number for number in range(40)]
    assert max(peaks) == 5


def test_any_state_answers_calls():
    flow = Flow("test")
    keyed = flow.read(read_live([])).key_by(first)
    keyed.sum(second).expose("total")
    keyed.stateful_map(lambda _, sale: ({"last": sale[1]}, None)).expose("last")
    keyed.tumbling(10, time=second).count().expose("open")
    driver = FlowDriver(flow, feed={"read": [*SALES, (7, 1), (("x", 1), 2)]}, tasks=3)
    driver.settle()
    assert [driver.call("total", key) for key in ("b", "z", 7, ["x", 1])] == [
        "14",
        "null",
        "1",
        "2",
    ]
    assert [entry["key"] for entry in json.loads(driver.call("total"))] == [
        7,
        "a",
        "b",
        "c",
        ["x", 1],
    ]
    assert json.loads(driver.call("last", "a")) == {"last": 3}
    window = {"start": "1970-01-01T00:00:00+00:00", "end": "1970-01-01T00:00:10+00:00"}
    assert json.loads(driver.call("open", "b")) == [{"key": "b", **window, "value": 3}]


def test_a_call_fans_out_and_is_joined():
    def table(name):
        pairs = flow.read(read_values([]), name=name).key_by(first)
        return pairs.aggregate(list, lambda state, pair: [*state, pair[1]], name=f"by-{name}")

    def found_in(stream, state):
        return stream.key_by(str).lookup(state).flat_map(lambda pair: pair.right or [])

    flow = Flow("test")
    posters, followers = table("posts"), table("follows")
    readers = found_in(found_in(flow.function("reach").map(lambda url: url[0]), posters), followers)
    readers.distinct().reply(len)
    feed = {"posts": ["ua", "ub", "vb"], "follows": ["ax", "ay", "by", "bz"]}
    driver = FlowDriver(flow, feed=feed, tasks=3)
    driver.run()
    assert [driver.call("reach", url) for url in "uvuw"] == ["3", "2", "3", "0"]
    with pytest.raises(CallError, match="IndexError"):
        driver.call("reach", "")
    assert driver.dead_letters == []


async def _coroutine(record):
    return record


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda s: s.map("name"), "Expected a function"),
        (lambda s: s.map(_coroutine), "map_async"),
        (lambda s: s.map(str, name="in"), "Two steps are called 'in'"),
        (lambda s: s.map(str, name="a/b"), "cannot name a step"),
        (lambda s: s.merge(Flow("other").read(read_values([]))), "different flows"),
        (lambda s: s.key_by(str).join(s), "key_by"),
        (lambda s: s.key_by(str).count().key_by(str).count(), "each update"),
        (lambda s: (t := s.key_by(str).latest()).key_by(str).lookup(t), "second table"),
        (lambda s: s.key_by(str).tumbling("soon"), "such as 10s"),
        (lambda s: s.key_by(str).tumbling(1, lateness=1), "add time="),
        (lambda s: s.key_by(str).sliding("1w", "1s"), "10,000"),
        (lambda s: s.key_by(str).sessions(1).aggregate(int, max), "merge="),
        (lambda s: s.reply(), "flow.function"),
    ],
)
def test_a_mistake_is_named_before_the_flow_runs(build, complaint):
    with pytest.raises(TopologyError, match=complaint):
        driven(build, [], unbounded=True)


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda s: s.group_by("a"), r"no attribute 'group_by': use key_by\(\)"),
        (lambda s: s.tumbling("1m"), "on the result of key_by"),
        (lambda s: s.key_by("a").tumbling("1m").write(None), "aggregate the windows first"),
        (lambda s: s.fliter, "'DataStream' object has no attribute 'fliter'$"),
    ],
)
def test_a_method_that_a_stream_lacks_is_refused_with_the_remedy(build, advice):
    with pytest.raises(AttributeError, match=advice):
        build(Flow("test").read(read_values([])))


def test_a_driver_does_not_take_one_records_names_for_records():
    with pytest.raises(UsageError, match="a list of records"):
        driven(lambda s: s, []).feed("in", {"id": 1})


def test_a_flow_with_no_sink_is_refused():
    flow = Flow("test")
    flow.read(read_values([1]))
    with pytest.raises(TopologyError, match="write"):
        flow.run()


def test_a_flow_runs_in_the_callers_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow, rows = Flow("test"), []
    flow.read(read_values("rain")).map(str.upper).write(write_list(rows))
    assert not flow.run().stopped
    assert rows == list("RAIN")
    assert list(tmp_path.iterdir()) == []


def test_days_are_keys_and_dicts_can_be_distinct():
    rows = [{"day": date(2024, 1, day), "tags": ["a"]} for day in (2, 1, 2, 1, 1)]
    assert result_of(lambda s: s.distinct(), rows) == rows[:2]
    counts = result_of(lambda s: s.key_by(lambda row: row["day"]).count(), rows)
    assert counts == [(date(2024, 1, 1), 3), (date(2024, 1, 2), 2)]


def test_csv_leaves_numbers_in_text_alone(tmp_path):
    flow = Flow("numbers")
    flow.read(read_values(["-1.5e3", "+2%", "-1+1"])).write(write_csv(tmp_path / "out.csv"))
    flow.run()
    assert (tmp_path / "out.csv").read_text().split() == ["value", "-1.5e3", "+2%", "'-1+1"]
