from copy import copy
from dataclasses import dataclass

import polars as pl
import pytest

from rainband import ComponentError, Flow, TopologyError, UsageError, agg
from rainband.connectors import read_parquet, read_values, write_file, write_list, write_parquet
from tests.flow.support import driven, result_of

ORDERS = [{"id": 1, "price": 5, "item": "tea"}, {"id": 2, "price": 50, "item": "pot"}]
price = pl.col("price")


def one_by_one(build, records):
    return result_of(build, records, tasks=1, batch_size=1)


def test_filter_select_and_with_columns_work_as_in_polars():
    def build(frame):
        dear = frame.filter(price > 1, pl.col("item") != "tea")
        return dear.with_columns(euros=price * 0.5, shop=pl.lit("a")).select("id", "euros", "shop")

    assert result_of(build, ORDERS) == build(pl.DataFrame(ORDERS)).to_dicts()


def test_a_constant_is_selected_for_every_row():
    assert result_of(lambda s: s.select(one=1), ORDERS, tasks=1) == [{"one": 1}] * 2


def test_text_as_name_names_the_step_and_an_expression_names_a_column():
    driver = driven(
        lambda s: s.select(name=pl.col("item")).select(pl.col("name").cast(int), name="parse"),
        [{"item": "1"}, {"item": "x"}],
    )
    driver.run()
    assert driver.rows("out") == [{"name": 1}]
    assert [dead_letter["step"] for dead_letter in driver.dead_letters] == ["parse"]


def test_row_and_column_steps_mix():
    @dataclass
    class Line:
        total: int

    def build(stream):
        lines = stream.filter(price > 1).map(lambda row: Line(row["price"] * 2))
        return lines.select(pl.col("total") + 1).map(lambda row: row["total"]).select("value")

    assert result_of(build, ORDERS) == [{"value": 11}, {"value": 101}]


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        (price.mean(), "agg"),
        (price - price.shift(), "agg"),
        (price.cum_sum().over("item"), "agg"),
        (price.drop_nulls(), "agg"),
        (pl.len(), "agg"),
        (pl.col("item").str.to_datetime(), "give the format"),
    ],
)
def test_an_expression_that_looks_across_rows_is_refused(expression, remedy):
    stream = Flow("test").read(read_values([]))
    for step in stream.select, stream.with_columns, stream.filter, stream.key_by:
        with pytest.raises(TopologyError, match=f"looks across rows.*{remedy}"):
            step(expression)


@pytest.mark.parametrize(
    "expression",
    [pl.selectors.numeric().max(), price.map_batches(pl.Series.reverse, return_dtype=pl.Int64)],
)
def test_one_that_needs_the_columns_to_tell_is_refused_at_the_first_row(expression):
    with pytest.raises(UsageError, match=r"Step 'select'.*looks across rows"):
        one_by_one(lambda s: s.select(expression), ORDERS)


def test_selectors_and_python_functions_that_work_by_row_are_taken():
    shout = pl.col("item").map_elements(lambda item: f"{item}!", return_dtype=pl.String)
    rows = result_of(lambda s: s.select(pl.selectors.numeric() * 2, shout), ORDERS[:1])
    assert rows == [{"id": 2, "price": 10, "item": "tea!"}]


@pytest.mark.parametrize("batch_size", [1, 3, 1000])
def test_a_row_that_breaks_an_expression_is_a_dead_letter_alone(batch_size):
    texts = [{"id": n, "n": "x" if n % 7 == 3 else str(n), "note": None} for n in range(30)]
    driver = driven(lambda s: s.with_columns(pl.col("n").cast(int)), texts, batch_size=batch_size)
    driver.run()
    assert [row["n"] for row in driver.rows("out")] == [n for n in range(30) if n % 7 != 3]
    assert [dead_letter["record"] for dead_letter in driver.dead_letters] == texts[3::7]
    assert "conversion from `str` to `i64` failed" in driver.dead_letters[0]["error"]


def test_a_row_that_breaks_a_branch_is_one_dead_letter():
    def build(stream):
        small, others = stream.branch(pl.col("value").cast(int) < 2)
        return small.select(small="value").merge(others)

    driver = driven(build, ["1", "x", None, "2"])
    driver.run()
    assert driver.rows("out") == [{"small": "1"}, {"value": None}, {"value": "2"}]
    assert len(driver.dead_letters) == 1


def test_rows_that_keep_failing_stop_the_job():
    with pytest.raises(ComponentError, match="100 failures in a row"):
        result_of(lambda s: s.select(pl.col("value").cast(int)), ["x"] * 500, tasks=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.filter(pl.col("prise") > 1, name="typo"),
        lambda s: s.key_by("prise", name="typo").agg(n=agg.count()),
        lambda s: s.key_by("id").agg(n=agg.sum("prise"), name="typo"),
        lambda s: s.key_by("id").tumbling(1, time="prise", name="typo").agg(n=agg.count()),
        lambda s: s.join(s, left_on="id", right_on="prise", name="typo"),
    ],
)
def test_a_wrong_name_fails_with_the_step_and_all_the_columns(build, tmp_path):
    pl.DataFrame(ORDERS).write_parquet(tmp_path / "orders.parquet")
    stream = build(Flow("test").read(read_parquet(tmp_path / "orders.parquet")))
    message = "Step 'typo' .*no column 'prise'. The columns are 'id', 'price', 'item'"
    with pytest.raises(UsageError, match=message):
        stream.select(pl.nth(0)).collect()


def test_a_wrong_name_after_an_aggregate_fails_before_the_input_ends():
    driver = driven(lambda s: s.key_by("id").agg(n=agg.count()).select("m"), ORDERS)
    with pytest.raises(UsageError, match=r"no column 'm'. The columns are 'id', 'n'"):
        driver.settle()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.filter(pl.col("item") > 1), "'item' is String.*schema="),
        (lambda s: s.select(pl.struct("id").struct.field("y")), "there is no field 'y'"),
        (lambda s: s.filter("price"), "must be true or false, not Int64"),
        (lambda s: s.key_by("id").agg(n=agg.sum("item")), "'n' needs numbers"),
        (lambda s: s.key_by(pl.struct("id")).agg(n=agg.count()), "cannot be a key"),
    ],
)
def test_an_expression_that_fits_no_row_stops_the_job_at_once(build, message):
    with pytest.raises(UsageError, match=message):
        result_of(build, ORDERS[:1])


def test_a_sum_of_text_names_the_column_and_a_value_that_is_no_number():
    rows = [{"id": 1, "amount": amount} for amount in ("3", None, "n/a", "4")]
    with pytest.raises(UsageError, match="from 'amount' are String, such as 'n/a'"):
        result_of(lambda s: s.key_by("id").agg(total=agg.sum("amount")), rows)


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        ("a", pl.col("v").str.to_uppercase(), "A"),
        ([1, 2], pl.col("v").list.sum(), 3),
        ({"n": 1}, pl.col("v").struct.field("n") + 1, 2),
        (-1.5, pl.col("v").abs(), 1.5),
    ],
)
@pytest.mark.parametrize("step", ["select", "map_polars"])
def test_a_null_passes_whatever_shares_its_batch(value, expression, expected, step):
    def build(stream):
        if step == "select":
            return stream.select(v=expression)
        return stream.map_polars(lambda df: df.select(v=expression))

    # Only an expression shows which fields a struct must have.
    first = [None] * (step == "select" or not isinstance(value, dict))
    records = [{"v": v} for v in [*first, value, None]]
    assert one_by_one(build, records) == [{"v": v} for v in [*first, expected, None]]


@pytest.mark.parametrize("before", [lambda s: s, lambda s: s.map(copy)])
def test_every_task_goes_by_the_types_of_the_first_records(before):
    values = [0, *(value for n in range(1, 1201) for value in ["x"] * 9 * (n % 20 == 1) + [n])]
    driver = driven(lambda s: before(s).select("value"), values, tasks=3, batch_size=10)
    driver.run()
    assert [row["value"] for row in driver.rows("out")] == list(range(1201))
    assert len(driver.dead_letters) == 9 * 60


def test_learnt_types_survive_a_crash():
    driver = driven(lambda s: s.map(dict).select("n"), [{"n": 1}], unbounded=True)
    driver.settle()
    driver.crash()
    driver.feed("in", [{"n": "many"}, {"other": 1}])
    driver.settle()
    assert driver.rows("out") == [{"n": 1}, {"n": None}]
    assert [dead_letter["record"] for dead_letter in driver.dead_letters] == [{"n": "many"}]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.select(), "needs a column"),
        (lambda s: s.select(lambda row: row), "Expected a column's name"),
        (lambda s: s.select("a", a=pl.col("b")), "Two columns would be called 'a'"),
        (lambda s: s.key_by("a").agg(n=pl.len()), "functions from rainband.agg"),
        (lambda s: s.key_by("a").agg(pl.len()), "functions from rainband.agg"),
        (lambda s: s.key_by("a").sum("b"), "agg.sum"),
        (lambda s: s.key_by("a").agg(a=agg.count()), "Two columns would be called 'a'"),
        (lambda s: s.key_by("a").tumbling(1).agg(end=agg.count()), "called 'end'"),
        (lambda s: s.key_by("a").agg(q=agg.quantile("b", 95)), "use 0 to 1"),
        (lambda s: s.join(s), "needs on="),
        (lambda s: s.join(s, "a", "full"), '"inner" or "left"'),
        (lambda s: s.join(s.key_by("a"), "a"), "leave key_by"),
        (lambda s: s.join(s, left_on=["a", "b"], right_on="a"), "same number of keys"),
    ],
)
def test_a_mistaken_step_is_refused_with_the_remedy(build, message):
    with pytest.raises(TopologyError, match=message):
        build(Flow("test").read(read_values([]))).write(write_list([]))


def test_a_step_name_that_may_be_meant_as_a_column_is_refused():
    with pytest.raises(UsageError, match=r"write name=pl.col\('item'\)"):
        result_of(lambda s: s.select("id", name="item"), ORDERS)


def test_merged_streams_have_the_columns_that_any_of_them_declares():
    flow = Flow("test")
    notes = read_values([{"id": 3, "note": "x"}], schema={"note": str})
    both = flow.read(read_values(ORDERS)).merge(flow.read(notes))
    assert both.select("id", "note").collect().rows() == [(1, None), (2, None), (3, "x")]


def test_outputs_with_no_rows_have_their_columns(tmp_path):
    flow = Flow("test")
    none = flow.read(read_values(ORDERS)).filter(price < 0)
    for name in ("out.parquet", "out.csv", "out.jsonl"):
        none.write(write_file(tmp_path / name))
    none.write(write_parquet(tmp_path / "parts", partition_by="item"))
    flow.run()
    assert pl.read_parquet(tmp_path / "out.parquet").schema == pl.DataFrame(ORDERS).schema
    assert (tmp_path / "out.csv").read_text().split() == ["id,price,item"]
    assert (tmp_path / "out.jsonl").read_text() == ""
