import os
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rainband.core.errors import UsageError
from rainband.flow.columns.schemas import SchemaLearner, TypeConflictError, concat, widen

SEEDS = range(int(os.environ.get("SEEDS", "60")))
BERLIN = ZoneInfo("Europe/Berlin")
LONG_ID = 2**53 + 1
NOON = datetime.fromisoformat("2024-05-06T12:00")
FAMILIES = [
    [0, -3, 300, 2.5, LONG_ID, -(2**63), 2**63, 2**130, float("inf")],
    [
        1,
        LONG_ID,
        Decimal("1.5"),
        Decimal("0.125"),
        Decimal(1) / 3,
        Decimal("1E+30"),
        Decimal("NaN"),
    ],
    ["a", "", "größe", "\ud800", b"a", True],
    [NOON, date(2024, 5, 6), time(1, 2), timedelta(1), timedelta.max],
    [NOON.replace(tzinfo=zone) for zone in (UTC, BERLIN, timezone(timedelta(hours=3)))],
]


def column(values, declared=None):
    """Return the values that fit a column, its type, and the positions of the others."""
    learner = SchemaLearner(declared and {"x": declared})
    frame, refused = learner.conform([{"x": value} for value in values])
    return frame["x"].to_list(), frame["x"].dtype, list(refused)


@pytest.mark.parametrize(
    ("a", "b", "wide"),
    [
        (pl.Null, pl.String, pl.String),
        (pl.Int8, pl.Int32, pl.Int32),
        (pl.UInt64, pl.Int8, pl.Int128),
        (pl.Int16, pl.Float32, pl.Float32),
        (pl.Int32, pl.Float32, pl.Float64),
        (pl.Decimal(5, 3), pl.Decimal(6, 1), pl.Decimal(8, 3)),
        (pl.Int8, pl.Decimal(4, 2), pl.Decimal(5, 2)),
        (pl.Datetime("ms", "Asia/Tokyo"), pl.Datetime("ns", "CET"), pl.Datetime("ns", "UTC")),
        (pl.Duration("ms"), pl.Duration("us"), pl.Duration("us")),
        (pl.Enum(["a"]), pl.String, pl.String),
        (pl.List(pl.Null), pl.Array(pl.Int8, 2), pl.List(pl.Int8)),
        (pl.Map(pl.String, pl.Int8), pl.Map(pl.String, pl.Int64), pl.Map(pl.String, pl.Int64)),
        (pl.Int64, pl.String, None),
        (pl.Int64, pl.Boolean, None),
        (pl.Float64, pl.Decimal(9, 2), None),
        (pl.Datetime("us"), pl.Datetime("us", "UTC"), None),
        (pl.Struct({"a": pl.Int8}), pl.Struct({"a": pl.String}), None),
    ],
    ids=str,
)
def test_widening(a, b, wide):
    assert widen(a, b) == widen(b, a) == wide


def test_concatenation_unites_and_widens_columns():
    first = pl.DataFrame({"n": [1], "s": [[{"a": 1}, None]], "blank": pl.Series([None], dtype=str)})
    second = pl.DataFrame({"blank": [7], "s": [[{"b": "x"}]], "n": [0.5], "new": [True]})
    assert concat([first, second]).to_dicts() == [
        {"n": 1.0, "s": [{"a": 1, "b": None}, None], "blank": None, "new": None},
        {"n": 0.5, "s": [{"a": None, "b": "x"}], "blank": 7, "new": True},
    ]


@pytest.mark.parametrize(
    ("a", "b"), [(1, "1"), (LONG_ID, 0.5), ([{"id": LONG_ID}], [{"id": 0.5}])], ids=str
)
def test_concatenation_never_changes_a_value(a, b):
    with pytest.raises(TypeConflictError, match=r"'x' is .*Int64.*schema="):
        concat([pl.DataFrame({"x": [a]}), pl.DataFrame({"x": [b]})])


@pytest.mark.parametrize(
    ("values", "dtype", "refused"),
    [
        ([None, 1, 2.5, 3], pl.Float64, []),
        ([1, True, "2"], pl.Int64, [1, 2]),
        (["a", 1, "\ud800"], pl.String, [1, 2]),
        ([0.5, LONG_ID], pl.Float64, [1]),
        ([LONG_ID, 0.5], pl.Int64, [1]),
        ([1, 2**63, 2**130], pl.Int128, [2]),
        ([Decimal("1.5"), 2, Decimal("0.125"), 0.5], pl.Decimal(38, 3), [3]),
        ([[], [1], [1, "a"], [LONG_ID, 0.5]], pl.List(pl.Int64), [2, 3]),
        ([NOON, NOON.replace(tzinfo=UTC), NOON.date()], pl.Datetime("us"), [1, 2]),
        ([NOON.replace(tzinfo=BERLIN), NOON.replace(tzinfo=UTC)], pl.Datetime("us", "UTC"), []),
        ([{1}, object(), {1: 2}, None], pl.Null, [0, 1, 2]),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, pl.DataType) else "",
)
def test_learnt_types(values, dtype, refused):
    kept = [value for position, value in enumerate(values) if position not in refused]
    assert column(values) == (kept, dtype, refused)


@pytest.mark.parametrize("copies", [1, 50], ids=["one by one", "in bulk"])
@pytest.mark.parametrize(
    ("dtype", "given", "expected", "misfits"),
    [
        (pl.Int8, ["7", 7.0], 7, [300, "7.5", True, "seven"]),
        (float, ["0.5", 0.5], 0.5, [LONG_ID, str(LONG_ID), ""]),
        (bool, ["true", "TRUE"], True, [1, "yes"]),
        (str, ["7"], "7", [7]),
        (pl.Decimal(4, 2), ["1.10", 1.1], Decimal("1.1"), ["1.101", 100, "NaN", "1e999"]),
        (date, ["2024-05-06"], date(2024, 5, 6), ["2024-02-30", "06/05/2024", NOON]),
        (datetime, ["2024-05-06T12:00:00Z", "2024-05-06 14:00+02:00"], NOON, [1714996800]),
        (
            pl.Datetime("ms", "Europe/Berlin"),
            ["2024-05-06T12:00:00", "2024-05-06T10:00:00.000000Z", NOON],
            NOON.replace(tzinfo=BERLIN),
            ["2024-05-06T12:00:00.0001", "2024-05-06T12:00:60", "noon"],
        ),
        (pl.Enum(["a"]), ["a"], "a", ["b"]),
        (pl.Array(pl.Int8, 2), [(1, 2)], [1, 2], [[1], [1, 300]]),
        (pl.Map(pl.Int64, pl.String), [{1: "a"}, {"1": "a"}], {1: "a"}, [{1: 1}]),
        (pl.Struct({"at": pl.Datetime("ms")}), [{"at": str(NOON)}], {"at": NOON}, [{"other": 1}]),
    ],
    ids=lambda value: "",
)
def test_declared_types_parse_text_and_never_widen(dtype, given, expected, misfits, copies):
    for value in given:
        assert column([value] * copies, dtype)[0] == [expected] * copies
    for value in misfits:
        kept, _, refused = column([given[0]] * copies + [value], dtype)
        assert (kept, refused) == ([expected] * copies, [copies])


def test_nanoseconds_in_text_are_kept():
    frame, _ = SchemaLearner({"at": pl.Datetime("ns")}).conform(
        [{"at": "1970-01-01T00:00:00.123456789"}]
    )
    assert frame["at"].to_physical().to_list() == [123456789]


@pytest.mark.parametrize("schema", [["a"], {1: int}, {"a": "int"}, {"a": Decimal}, {"a": object}])
def test_a_schema_that_makes_no_sense_is_refused(schema):
    with pytest.raises(UsageError, match="schema="):
        SchemaLearner(schema)


def test_records_of_every_kind_become_rows():
    class Tuple(NamedTuple):
        x: object

    @dataclass
    class Data:
        x: object

    class Struct(msgspec.Struct):
        x: object

    color = Enum("Color", {"RED": "red"}).RED
    records = [{"x": "a"}, Tuple(color), Data(UUID(int=1)), Struct(np.str_("b")), np.int8(5)]
    frame, _ = SchemaLearner().conform(records)
    assert frame.to_dict(as_series=False) == {
        "x": ["a", "red", str(UUID(int=1)), "b", None],
        "value": [None, None, None, None, 5],
    }


def test_the_schema_is_replaced_only_when_it_changes():
    learner = SchemaLearner({"b": int})
    learner.conform([{"a": "x", "b": 1}])
    schema = learner.schema
    assert list(schema) == ["a", "b"]
    frame, refused = learner.conform([{"a": None}, {"a": 1, "new": 1}])
    assert (learner.schema is schema, frame.schema == schema, list(refused)) == (True, True, [1])
    learner.adopt({"a": pl.Int64(), "b": pl.Float64(), "c": pl.Date()})
    assert learner.schema == {"a": pl.String, "b": pl.Int64, "c": pl.Date}
    assert list(schema) == ["a", "b"]


def test_ids_as_names_cannot_make_columns_without_end():
    rows = [{f"{n}-{m}": None for m in range(900)} for n in range(3)]
    assert list(SchemaLearner().conform(rows)[1]) == [2]
    assert "pl.Map" in SchemaLearner().conform([{"x": row} for row in rows])[1][2]


def test_frames_are_conformed_without_changing_a_value():
    learner = SchemaLearner({"at": pl.Datetime("ms"), "small": pl.Int8})
    learner.conform(pl.DataFrame({"n": [0.5], "word": ["a"]}))
    frame, refused = learner.conform(
        pl.DataFrame(
            {
                "n": [1, LONG_ID, 1, 1, 1],
                "word": [None, None, 5, None, None],
                "at": [NOON, NOON, NOON, NOON.replace(microsecond=1), NOON],
                "small": [1, 1, 1, 1, 300],
            }
        )
    )
    assert frame.to_dicts() == [{"n": 1.0, "word": None, "at": NOON, "small": 1}]
    assert [reason.split("'")[1] for reason in refused.values()] == ["n", "word", "at", "small"]


def random_value(rng, family, shape):
    if rng.random() < 0.15:
        return None
    if rng.random() < 0.03:
        return random_value(rng, rng.choice(FAMILIES), rng.choice(["", "list", "struct"]))
    outer, _, inner = shape.partition(" ")
    if outer == "list":
        return [random_value(rng, family, inner) for _ in range(rng.randrange(3))]
    if outer == "struct":
        return {
            name: random_value(rng, family, inner) for name in rng.sample("pq", rng.randrange(3))
        }
    return rng.choice(family)


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", SEEDS)
def test_no_value_changes_and_the_ends_of_batches_make_no_difference(seed):
    rng = random.Random(seed)
    shapes = ["", "", "list", "struct", "list struct", "struct list"]
    columns = {name: (rng.choice(FAMILIES), rng.choice(shapes)) for name in "abc"}
    records = [
        {name: random_value(rng, *columns[name]) for name in rng.sample("abc", rng.randint(1, 3))}
        for _ in range(40)
    ]
    whole, refused = SchemaLearner().conform(records)
    kept = [record for position, record in enumerate(records) if position not in refused]
    assert without_nulls(whole.to_dicts()) == without_nulls(kept)

    learner, frames, refused_in_batches = SchemaLearner(), [], {}
    ends = sorted(rng.sample(range(1, 40), rng.choice([3, 39])))
    for begin, end in zip([0, *ends], [*ends, 40], strict=True):
        frame, reasons = learner.conform(records[begin:end])
        frames.append(frame)
        refused_in_batches |= {begin + position: reason for position, reason in reasons.items()}
    assert refused_in_batches == refused
    assert without_nulls(concat(frames).to_dicts()) == without_nulls(kept)
    assert learner.schema == whole.schema
    assert_frame_equal(concat([learner.conform(frame)[0] for frame in frames]), whole)
