import os
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pytest

from rainband import UsageError
from rainband.state import plain


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, slots=True)
class Visit:
    at: Point
    tags: list = field(default_factory=list, kw_only=True)


class Colour(Enum):
    RED = 1


class Click(msgspec.Struct):
    user: str


VALUES = [
    [None, True, 2**70, -0.0, 1j, "\ud800", b"\0", (1, [2]), {(1, 2): {3}}, frozenset("a")],
    [Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], maxlen=3)],
    [date(2024, 1, 2), time(3), timedelta(1), datetime(2024, 1, 2, tzinfo=UTC)],
    [datetime(2024, 1, 2, tzinfo=ZoneInfo("Europe/Paris")), Decimal("0.10"), Fraction(1, 3)],
    [UUID(int=7), Visit(Point(1, 2), tags=[Colour.RED]), Click("u")],
    [np.float32(1.5), np.arange(6).reshape(2, 3).T, np.datetime64("2024-01-02")],
]


@pytest.mark.parametrize("value", VALUES)
def test_a_value_comes_back_with_its_types(value):
    assert repr(plain.load(plain.dump(value))) == repr(value)


@pytest.mark.parametrize("value", [object(), len, Point, defaultdict(lambda: 0), np.array([None])])
def test_code_is_not_data(value):
    with pytest.raises(UsageError, match="not plain data"):
        plain.dump([value])


def test_loading_calls_no_other_code():
    with pytest.raises(UsageError, match="did not write it"):
        plain.load(pickle.dumps(os.getcwd))


def test_a_class_that_has_changed_is_named(monkeypatch):
    saved = plain.dump(Point(1, 2))
    monkeypatch.setattr(sys.modules[__name__], "Point", NamedTuple("Point", [("x", int)]))
    with pytest.raises(UsageError, match=r"Point .* \['x', 'y'\]"):
        plain.load(saved)


@pytest.mark.parametrize("value", [1, [1]])
def test_a_copy_of_a_dict_shares_nothing_that_can_change(value):
    copied = plain.copy(original := {"a": value})
    copied["a"] *= 2
    assert original in ({"a": 1}, {"a": [1]})
    assert copied != original
