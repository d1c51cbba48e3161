"""The operators that take one record at a time, and remember nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from types import FunctionType
from typing import Any

from rainband.core.hashing import stable_hash
from rainband.core.runtime.diagnosis import Failure
from rainband.flow.operators.base import Moment, Stateless
from rainband.flow.operators.guard import FAILED, without_failed
from rainband.flow.operators.rows import Rows

_SURE_KEYS = {str, int, bytes, bool, type(None)}


@dataclass
class Map(Stateless):
    function: Callable[[Any], Any]

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows, results = self.guard.apply(self.function, rows)
        return rows.with_values(results)


@dataclass
class Filter(Stateless):
    keep: Callable[[Any], object]

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows, flags = self.guard.apply(self.keep, rows)
        return rows.where(flags)


@dataclass
class FlatMap(Stateless):
    function: Callable[[Any], Iterable[Any]]

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        function = self.function
        # A generator raises only when it is read, so it is read under the guard too.
        rows, children = self.guard.apply(
            lambda record: each if type(each := function(record)) is list else as_list(each), rows
        )
        return rows.expand(children)


@dataclass
class KeyBy(Stateless):
    key_of: Callable[[Any], Any]

    def __post_init__(self) -> None:
        self._is_identity = _is_identity(self.key_of)

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        if self._is_identity:
            keys = rows.values
        else:
            rows, keys = self.guard.apply(self.key_of, rows)
        if not _are_sure_keys(keys):
            errors: dict[int, Failure] = {}
            for at, key in enumerate(keys):
                try:
                    checked_key(key)
                except (TypeError, ValueError) as error:
                    errors[at] = Failure(error, ())
            self.guard.settle(rows.values, errors)
            keys = [FAILED if at in errors else key for at, key in enumerate(keys)]
            rows, keys = without_failed(rows, keys)
        return Rows(rows.values, keys, rows.places)


class Merge(Stateless):
    """There is nothing left to do, since every step is given its inputs gathered."""

    takes_columns = True

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        return rows


def as_list(records: Iterable[Any]) -> list[Any]:
    if isinstance(records, str | bytes | dict) or not isinstance(records, Iterable):
        raise TypeError(f"the function must return a list of records, not {type(records).__name__}")
    return list(records)


def frozen(record: Any) -> Any:
    """The record as a key, even if it has dicts and lists in it."""
    if isinstance(record, dict):
        return tuple((name, frozen(record[name])) for name in sorted(record))
    return tuple(map(frozen, record)) if isinstance(record, list | tuple) else record


def _is_identity(function: object) -> bool:
    """`lambda word: word` is the commonest key, and calling it is a fifth of a word count."""
    return isinstance(function, FunctionType) and _shape(function) == _shape(lambda value: value)


def _shape(function: Any) -> tuple[bytes, int, int]:
    return function.__code__.co_code, function.__code__.co_argcount, function.__code__.co_nlocals


def _are_sure_keys(keys: list[Any]) -> bool:
    try:
        "".join(keys)  # The quickest way to learn that all are text.
    except TypeError:
        kinds = set(map(type, keys))
        return (
            set(map(type, chain.from_iterable(keys))) if kinds == {tuple} else kinds
        ) <= _SURE_KEYS
    return True


def checked_key(key: Any) -> Any:
    if type(key) not in _SURE_KEYS:
        stable_hash(key)  # It refuses the other types.
        for part in key if isinstance(key, tuple) else ():
            checked_key(part)
        if key != key:
            raise ValueError("cannot group by NaN, which equals nothing")
    return key
