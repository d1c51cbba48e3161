import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pytest

from rainband.formats.serialization import as_columns, as_json, flat_rows_as_json

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)


class Entry(NamedTuple):
    key: Any
    value: Any


@dataclass
class Box:
    content: Any


class Named(msgspec.Struct, rename="camel"):
    best_entry: Any


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            Entry(("a", 1), [Entry("b", None)]),
            {"key": ["a", 1], "value": [{"key": "b", "value": None}]},
        ),
        (Box(Entry(1, 2)), {"content": {"key": 1, "value": 2}}),
        (Named(Entry(1, 2)), {"bestEntry": {"key": 1, "value": 2}}),
        (Counter([3, 3]), {"3": 2}),
        ({"of": {True: 1, np.False_: 2, None: 3}}, {"of": {"True": 1, "False": 2, "None": 3}}),
        ({"at": NOON, "cost": Decimal("1.10")}, {"at": "2024-05-06T12:00:00Z", "cost": "1.10"}),
        ({"seen": {10, 9}, "mixed": {1, "a"}}, {"seen": [9, 10], "mixed": ["a", 1]}),
        ({np.str_("n"): np.int32(3), "x": np.float64(0.5)}, {"n": 3, "x": 0.5}),
        ({"all": np.arange(2), "is": np.True_}, {"all": [0, 1], "is": True}),
        ({"at": np.datetime64("2024-05-06T12:00", "ns")}, {"at": "2024-05-06T12:00:00"}),
    ],
)
def test_fields_keep_their_names(row, expected):
    assert as_columns(row) == json.loads(as_json(row)) == expected


@pytest.mark.parametrize(
    "value", [Entry(1, 2), Box(Entry(1, 2)), {True: 1}, {10, 9}, np.float64(0.5), Decimal(1), "[{"]
)
def test_rows_are_encoded_together_only_as_they_are_alone(value):
    rows = [{"n": 1}, {"n": value}]
    assert flat_rows_as_json(rows) in (None, b"\n".join(map(as_json, rows)))


def test_rows_without_names_are_given_columns():
    assert as_columns(("a", 2)) == {"column_1": "a", "column_2": 2}
    assert as_columns("a") == {"value": "a"}
    assert (as_json(("a", 2)), as_json("a")) == (b'["a",2]', b'"a"')


@pytest.mark.parametrize("encode", [as_columns, as_json])
@pytest.mark.parametrize("row", [object(), {"f": len}, {(1, 2): 3}, np.complex64(1)])
def test_a_row_that_cannot_be_encoded_raises(encode, row):
    with pytest.raises(TypeError):
        encode(row)
