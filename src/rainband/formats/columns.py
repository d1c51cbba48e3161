"""Finds the columns that fill an application's roles, by their names and then by their content."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, filterfalse
from operator import methodcaller
from typing import Any, NamedTuple

from rainband.core.errors import UsageError

Record = Mapping[str, Any]

_JUDGED_VALUES = 40
_SCALAR_WRAPPERS = {"$date", "$oid", "$numberLong", "$numberInt", "$numberDouble"}
_PUNCTUATION = re.compile(r"[\W_]+")
_UNNAMED = re.compile(r"column_\d+")


class Role(NamedTuple):
    """What an application needs from one column, such as the text or the time."""

    names: str
    """The usual names, best first, separated by spaces. Case and punctuation are ignored."""
    score: Callable[[str, Sequence[Any]], float] | None = None
    """Rates a column of another name by its name and some of its values. 0 rules it out."""
    accepts: Callable[[Sequence[Any]], bool] | None = None
    """Whether a column that has a usual name also has suitable values."""
    is_strict: bool = False
    """Whether all names but the first are equally good, so that two of them are ambiguous."""
    margin: float = 1
    """The best score must exceed every other by this factor, or else the column is ambiguous."""
    is_optional: bool = False
    """Whether to do without the role, rather than raise an error, if its column is ambiguous."""


class AmbiguousColumnsError(UsageError):
    """Two columns fill a role equally well. An application adds the option that chooses one."""

    role: str
    rivals: str
    """The words "both 'a' and 'b'"."""


class Sample:
    """Some records from the start of an input."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        self.records = records
        self._values: dict[str, list[Any]] = {}

    def names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.records)))

    def values(self, name: str) -> list[Any]:
        """Return the values of a column that are not blank."""
        if name not in self._values:
            get = partial(value_at, name=name) if "." in name else methodcaller("get", name)
            self._values[name] = list(filterfalse(is_blank, map(get, self.records)))
        return self._values[name]

    def spread(self, name: str) -> list[Any]:
        """Return a few of the column's values, from all over the sample."""
        values = self.values(name)
        return values[:: len(values) // _JUDGED_VALUES + 1]


class ColumnFinder:
    """Maps roles to columns.

    Args:
        roles: Earlier roles choose first among the columns that are recognized by their content.
        chosen: The column that the user named for a role, or "" for none.
    """

    def __init__(self, roles: Mapping[str, Role], chosen: Mapping[str, str] | None = None) -> None:
        self._roles, self._chosen = roles, chosen or {}
        self._usual = {
            role: list(dict.fromkeys(map(_normalize, wanted.names.split())))
            for role, wanted in roles.items()
        }

    def by_name(self, names: Collection[str]) -> dict[str, list[str]]:
        """Return the columns that are named for each role, best first. Other roles are left out.

        A chosen name may also be a path, such as user.name, that starts at one of the columns.
        """
        index, found = _index(tuple(names)), {}
        for role, usual in self._usual.items():
            if (chosen := self._chosen.get(role)) is None:
                columns = list(dict.fromkeys(index[name] for name in usual if name in index))
            elif column := chosen and find_name(chosen, names):
                columns = [column]
            else:
                columns = [chosen] if chosen and chosen.partition(".")[0] in names else []
            if columns:
                found[role] = columns
        return found

    def find(self, names: Collection[str], sample: Sample | None = None) -> dict[str, list[str]]:
        """Return the columns of each role, best first, or raise `AmbiguousColumnsError`.

        A column is recognized by its content where those with usual names are missing, mostly
        empty or unsuitable. A record's value is in the first column that is not blank.
        """
        found = self.by_name(names)
        for role, wanted in self._roles.items():
            if role in self._chosen:
                continue
            named = found.get(role, [])
            if wanted.is_strict and len(named) > 1:
                if _normalize(named[0]) != self._usual[role][0]:
                    raise _ambiguity(role, *named[:2])
                named = found[role] = named[:1]
            if sample and sample.records:
                taken = {name for columns in found.values() for name in columns}
                others = [name for name in names if name not in taken]
                if columns := self._by_content(role, named, others, sample):
                    found[role] = columns
        return found

    def _by_content(
        self, role: str, named: list[str], others: Iterable[str], sample: Sample
    ) -> list[str]:
        wanted = self._roles[role]
        score, accepts = wanted.score, wanted.accepts
        if accepts:
            named = [n for n in named if not sample.values(n) or accepts(sample.spread(n))]
        filled = sum(len(sample.values(name)) for name in named)
        if score is None or 2 * filled >= len(sample.records):
            return named
        scores = {n: score(n, sample.spread(n)) for n in others if sample.values(n)}
        if not (top := max(scores.values(), default=0)):
            return named
        best = max(scores, key=scores.__getitem__)
        close = (name for name in scores if scores[name] * wanted.margin >= top)
        if rivals := [name for name in close if sample.values(name) != sample.values(best)]:
            if filled or wanted.is_optional:
                return named
            raise _ambiguity(role, *sorted([best, rivals[0]]))
        return [*named, best]


def find_name(name: str, names: Collection[str]) -> str | None:
    """Return the exact match, else one that ignores case and punctuation, else None."""
    return name if name in names else _index(tuple(names)).get(_normalize(name))


def value_at(record: Record, name: str) -> Any:
    """Return a column's value, or None. Unless a column is named "a.b", that is a nested path."""
    return record[name] if name in record else get_nested(record, *name.split("."))


def get_nested(record: Any, *path: str) -> Any:
    """Return the value at this path in nested dicts, or None."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def unwrap_scalar(value: Any) -> Any:
    """Return the scalar in MongoDB's {"$date": ...} or the like. Other values are unchanged."""
    while isinstance(value, dict) and len(value) == 1 and value.keys() <= _SCALAR_WRAPPERS:
        (value,) = value.values()
    return value


def is_blank(value: object) -> bool:
    return value is None or value == "" or value != value


def unnamed_columns(count: int) -> list[str]:
    """Return the names for a table that has no header."""
    return [f"column_{number}" for number in range(1, count + 1)]


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def holds_for_most(test: Callable[[Any], object], values: Sequence[Any]) -> bool:
    return 2 * sum(map(bool, map(test, values))) > len(values)


def _ambiguity(role: str, first: str, second: str) -> AmbiguousColumnsError:
    rivals = f"both {first!r:.60} and {second!r:.60}"
    error = AmbiguousColumnsError(f"The {role} could be in {rivals}.")
    error.role, error.rivals = role, rivals
    return error


@lru_cache(maxsize=8)
def _index(names: tuple[str, ...]) -> dict[str, str]:
    """Map normalized names to columns. "Time (UTC)" is also "time", unless that is a column."""
    # A database's own "_id" gives way to the record's "id".
    backwards = sorted(names, key=methodcaller("startswith", "_"))[::-1]
    without_remarks = {_normalize(n.partition("(")[0]): n for n in backwards if "(" in n}
    return without_remarks | {_normalize(name): name for name in backwards}


def _normalize(name: str) -> str:
    folded = name.casefold()
    return folded if folded.isalnum() else _PUNCTUATION.sub("", folded) or name
