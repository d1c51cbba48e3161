import os
import pickle
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import cached_property
from pathlib import Path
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


class Access(Flag):
    READ = 1
    WRITE = 2


@dataclass
class Basket:
    items: list

    @cached_property
    def size(self):
        return len(self.items)


class Click(msgspec.Struct):
    user: str


VALUES = [
    [None, True, 2**70, -0.0, 1j, "\ud800", b"\0", (1, [2]), {(1, 2): {3}}, frozenset("a")],
    [Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], maxlen=3)],
    [date(2024, 1, 2), time(3), timedelta(1), datetime(2024, 1, 2, tzinfo=UTC)],
    [datetime(2024, 1, 2, tzinfo=ZoneInfo("Europe/Paris")), Decimal("0.10"), Fraction(1, 3)],
    [UUID(int=7), Visit(Point(1, 2), tags=[Colour.RED]), Click("u")],
    [np.float32(1.5), np.arange(6).reshape(2, 3).T, np.datetime64("2024-01-02")],
    [np.str_(""), np.zeros((0, 2)), np.array(["ab"]), Access.READ | Access.WRITE, Access(0)],
]


@pytest.mark.parametrize("value", VALUES)
def test_a_value_comes_back_with_its_types(value):
    assert repr(plain.load(plain.dump(value))) == repr(value)


def test_what_format_1_wrote_is_still_read():
    """The file is never made again. New kinds of value go after those that it has."""
    saved = plain.load(Path(__file__).with_name("format_1.plain").read_bytes())
    assert repr(saved) == repr(VALUES[:7])


@pytest.mark.parametrize(
    "value",
    [object(), len, Point, defaultdict(lambda: 0), np.array([None]), np.array(["a"], "T")],
)
def test_what_would_not_come_back_is_refused(value):
    with pytest.raises(UsageError, match="not plain data"):
        plain.dump([value])


def test_loading_calls_no_other_code():
    with pytest.raises(UsageError, match="did not write it"):
        plain.load(pickle.dumps(os.getcwd))


def test_an_attribute_that_is_no_field_is_not_lost_unnoticed():
    basket = Basket([1])
    assert basket.size == plain.copy(basket).size
    basket.owner = "Ann"
    with pytest.raises(UsageError, match="declare its attribute 'owner' as a field"):
        plain.dump(basket)


def reloaded(monkeypatch, value, kind):
    """As if `kind` had taken the place of the value's class."""
    saved = plain.dump(value)
    monkeypatch.setattr(sys.modules[__name__], type(value).__name__, kind)
    return plain.load(saved)


@pytest.mark.parametrize(
    "kind",
    [
        namedtuple("Point", "y x z", defaults=[[]]),
        make_dataclass("Point", ["y", "x", ("z", list, field(default_factory=list))]),
        msgspec.defstruct("Point", ["y", "x", ("z", list, [])]),
    ],
)
def test_a_class_may_reorder_its_fields_and_gain_one_with_a_default(monkeypatch, kind):
    assert reloaded(monkeypatch, Point(1, 2), kind) == kind(2, 1, [])


@pytest.mark.parametrize("make", [namedtuple, make_dataclass, msgspec.defstruct])
@pytest.mark.parametrize(
    ("names", "message"), [("x", "has the field 'y'"), ("xyz", r"lacks the fields \['z'\]")]
)
def test_another_change_of_fields_is_named(monkeypatch, make, names, message):
    with pytest.raises(UsageError, match=f"a Point that {message}"):
        reloaded(monkeypatch, Point(1, 2), make("Point", list(names)))


def test_a_member_of_an_enum_is_known_by_its_name(monkeypatch):
    with monkeypatch.context() as patch:
        assert reloaded(patch, Colour.RED, Enum("Colour", "BLUE RED")).name == "RED"
    with pytest.raises(UsageError, match="a Colour that is RED"):
        reloaded(monkeypatch, Colour.RED, Enum("Colour", "BLUE"))


def test_a_value_that_was_cut_short_is_named():
    content = plain.dump(VALUES)
    for length in random.Random(0).sample(range(len(content)), 200):
        with pytest.raises(UsageError, match="cannot be read"):
            plain.load(content[:length])


@pytest.mark.parametrize("value", [1, [1]])
def test_a_copy_of_a_dict_shares_nothing_that_can_change(value):
    copied = plain.copy(original := {"a": value})
    copied["a"] *= 2
    assert original in ({"a": 1}, {"a": [1]})
    assert copied != original
