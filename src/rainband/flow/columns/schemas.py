"""Learns the types of a stream's columns, and makes frames of the records that fit them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from datetime import timedelta
from itertools import repeat
from typing import Any

import polars as pl

from rainband.core.errors import UsageError
from rainband.flow.columns.building import build, build_regular
from rainband.flow.columns.parsing import parse_column
from rainband.flow.columns.values import (
    MAX_FIELDS,
    NULL,
    MisfitError,
    as_fields,
    convert,
    is_name,
    type_for,
)
from rainband.flow.columns.widening import (
    TypeConflictError,
    cast,
    concat,
    field_types,
    frame_of,
    instance,
    nulls,
    widen,
)

__all__ = ["SchemaLearner", "TypeConflictError", "concat", "declared_schema", "widen"]

Refusals = dict[int, str]
"""The reason for refusing each record that does not fit, by the record's position."""
_Path = tuple[str | None, ...]
"""A column's name, and then a name for each struct field and None for each list."""
_DEFAULT_TYPES = (
    (pl.Datetime, pl.Datetime("us")),
    (pl.Duration, pl.Duration("us")),
    (timedelta, pl.Duration("us")),
    (pl.Categorical, pl.Categorical()),
)
"""What the names that lack parameters stand for. No scale suits every decimal."""


class SchemaLearner:
    """Learns types in record order, and only ever widens them.

    A value that does not fit is refused, never cast. Where batches end makes no difference.

    >>> learner = SchemaLearner()
    >>> frame, refused = learner.conform([{"n": 1}, {"n": "many"}, {"n": 2.5}])
    >>> frame["n"].to_list(), refused
    ([1.0, 2.5], {1: "the column 'n' is Int64, and cannot hold 'many'"})
    """

    def __init__(self, declared: Mapping[str, Any] | None = None) -> None:
        self.columns: frozenset[str] | None = None
        """The columns that matter, or None for all. Others are not checked, and are `pl.Null`."""
        self.declared = declared_schema(declared or {})
        """The types that the user gave. They never widen, and text is parsed to fit them."""
        self.schema: dict[str, pl.DataType] = {}
        """Replaced by a new dict whenever it changes."""
        self._largest: dict[_Path, Any] = {}
        """The largest magnitude of each exact number so far. A wider type must still hold it."""
        self._number_paths: list[_Path] = []
        self._is_ordered = not self.declared
        self._set_schema(dict(self.declared))

    def adopt(self, schema: Mapping[str, pl.DataType]) -> None:
        """Widen by another schema. Where they conflict, the type that is already held wins."""
        wider = {name: self._widened(name, dtype) for name, dtype in schema.items()}
        self._update({name: dtype for name, dtype in wider.items() if dtype is not None})

    def copy(self) -> "SchemaLearner":
        """Return a learner that knows the same, and learns on its own."""
        other = copy(self)
        other._largest = dict(self._largest)
        return other

    def knows(self, frame: pl.DataFrame) -> bool:
        """Return whether the frame teaches nothing, so that it conforms just as its rows would."""
        return self._is_ordered and all(
            (held := self.schema.get(name)) is not None
            and ((name in self.declared and not dtype.is_nested()) or widen(held, dtype) == held)
            for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        )

    def conform(self, values: list[Any] | pl.DataFrame) -> tuple[pl.DataFrame, Refusals]:
        """Return a frame of the records that fit, and the reason for each that does not.

        A record that is not a dict, named tuple, dataclass or msgspec struct is the column "value".
        """
        if not isinstance(values, pl.DataFrame):
            frame, refused = self._conform_records(values)
        elif self.columns is None and self._has_schema(values):
            frame, refused = values, {}
        else:
            frame, refused = self._conform_frame(values)
        for path in self._number_paths:
            if self._is_wanted(name := str(path[0])):
                self._note_largest(path, frame.get_column(name))
        return frame, refused

    def _has_schema(self, frame: pl.DataFrame) -> bool:
        is_same = frame.columns == list(self.schema) and frame.dtypes == list(self.schema.values())
        return is_same and self._is_ordered

    def _is_wanted(self, name: str) -> bool:
        return self.columns is None or name in self.columns

    def _conform_records(self, records: list[Any]) -> tuple[pl.DataFrame, Refusals]:
        rows = records if set(map(type, records)) <= {dict} else list(map(as_row, records))
        names = set().union(*rows)
        if len(rows) > 1 and not (self._is_ordered and names <= self.schema.keys()):
            self._learn(rows[:1], names)  # The other rows are probably like the first.
        columns, irregular = {}, names.difference(self.schema)
        for name in filter(self._is_wanted, self.schema):
            dtype = self.schema[name]
            values = list(map(dict.get, rows, repeat(name)))
            column = build_regular(name, values, dtype, name in self.declared)
            if column is None:
                irregular.add(name)
            else:
                columns[name] = column
        refused = self._learn(rows, irregular) if irregular or not self._is_ordered else {}
        if refused:
            rows = [row for position, row in enumerate(rows) if position not in refused]
            columns = {name: _without(column, refused) for name, column in columns.items()}
        for name in filter(self._is_wanted, irregular.intersection(self.schema)):
            columns[name] = self._column_of(name, rows)
        return self._frame(columns, len(rows)), refused

    def _learn(self, rows: list[dict[Any, Any]], names: set[Any]) -> Refusals:
        """Check these columns of each row in turn. A row that is refused changes no type."""
        refused: Refusals = {}
        unnoted: list[dict[Any, Any]] = []
        for position, row in enumerate(rows):
            wider = {}
            try:
                for name in filter(names.__contains__, row):
                    dtype = self._type_for(name, row[name])
                    if dtype is not self.schema.get(name):
                        self._check_earlier_values(name, row[name], dtype, unnoted)
                        wider[name] = dtype
                if wider and len(self.schema | wider) > MAX_FIELDS:
                    self._check_room(name := next(reversed(wider)))
            except MisfitError as error:
                refused[position] = _reason(name, error)
                continue
            if wider or not self._is_ordered:
                self._update({name: wider.get(name) or self.schema[name] for name in row})
            unnoted.append(row)
        return refused

    def _type_for(self, name: Any, value: Any) -> pl.DataType:
        if name not in self.schema and not is_name(name):
            raise MisfitError("needs text as its name")
        if not self._is_wanted(name):
            return self.schema.get(name, NULL)
        if name in self.declared:
            convert(value, self.schema[name], parses_text=True)
            return self.schema[name]
        dtype = type_for(value, self.schema.get(name, NULL))
        convert(value, dtype)
        return dtype

    def _check_room(self, name: str) -> None:
        if name not in self.schema:
            raise MisfitError(f"would make over {MAX_FIELDS:,} columns")

    def _check_earlier_values(
        self, name: str, value: Any, dtype: pl.DataType, unnoted: list[dict[Any, Any]]
    ) -> None:
        """Refuse a value whose type would change an earlier one, as a float would a long id."""
        if self._narrowed_paths(name, dtype):
            numeric = {str(path[0]) for path in self._number_paths if unnoted}
            for other in filter(self._is_wanted, numeric):
                column = self._column_of(other, unnoted)
                for path in _number_types(column.dtype, (other,)):
                    self._note_largest(path, column)
            unnoted.clear()
            if not self._holds_earlier_values(name, dtype):
                raise MisfitError.of(value, self.schema[name])

    def _column_of(self, name: str, rows: list[dict[Any, Any]]) -> pl.Series:
        """Make a column from rows that are known to fit."""
        dtype, parses_text = self.schema[name], name in self.declared
        values = list(map(dict.get, rows, repeat(name)))
        column = build_regular(name, values, dtype, parses_text)
        if column is None:
            return build(name, [convert(value, dtype, parses_text) for value in values], dtype)
        return column

    def _conform_frame(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Refusals]:
        if pl.Object in frame.dtypes:
            return self._conform_records(frame.to_dicts())
        # A column of nulls says nothing against the type that is held.
        self.adopt(
            {
                column.name: NULL if self._is_blank(column) else column.dtype
                for column in frame.get_columns()
            }
        )
        refused: Refusals = {}
        columns = {
            column.name: self._fit(column, refused)
            for column in frame.get_columns()
            if self._is_wanted(column.name)
        }
        if refused:
            columns = {name: _without(column, refused) for name, column in columns.items()}
        return self._frame(columns, len(frame) - len(refused)), dict(sorted(refused.items()))

    def _is_blank(self, column: pl.Series) -> bool:
        return column.null_count() == len(column) and self.schema.get(column.name, NULL) != NULL

    def _fit(self, column: pl.Series, refused: Refusals) -> pl.Series:
        """Convert a frame's column to the type that is held, and add its misfits to `refused`."""
        name, dtype = column.name, self.schema[column.name]
        if column.dtype == dtype:
            return column
        if column.null_count() == len(column):
            return nulls(name, dtype, len(column))
        is_declared, wide = name in self.declared, widen(dtype, column.dtype)
        is_same_kind = column.dtype.is_integer() and dtype.is_integer()
        is_same_kind |= wide is not None and not (dtype.is_nested() or dtype.is_numeric())
        if wide == dtype or (is_declared and is_same_kind):
            converted, misfits = cast(column, dtype)
        elif is_declared:
            return _convert_declared(column, dtype, refused)
        else:
            converted = nulls(name, dtype, len(column))
            misfits = column.is_not_null().arg_true().to_list()
        for position, value in zip(misfits, column.gather(misfits).to_list(), strict=True):
            refused.setdefault(position, _reason(name, MisfitError.of(value, dtype)))
        return converted

    def _frame(self, columns: Mapping[str, pl.Series], length: int) -> pl.DataFrame:
        if not self.schema:
            return pl.DataFrame(height=length)
        return frame_of(
            [
                columns[name]
                if name in columns
                else nulls(name, dtype if self._is_wanted(name) else NULL, length)
                for name, dtype in self.schema.items()
            ]
        )

    def _widened(self, name: str, dtype: pl.DataType) -> pl.DataType | None:
        if (held := self.schema.get(name, NULL)) == dtype or name in self.declared:
            return held
        wide = widen(held, dtype)
        return wide if wide is not None and self._holds_earlier_values(name, wide) else None

    def _narrowed_paths(self, name: str, dtype: pl.DataType) -> dict[_Path, pl.DataType]:
        """Return the numbers in a column that the wider `dtype` would hold in a smaller range."""
        held = _number_types(self.schema.get(name, NULL), (name,))
        wider = dict(_leaves(dtype, (name,))) if held else {}
        return {
            path: wider[path]
            for path in held
            if wider[path] != held[path] and not wider[path].is_integer()
        }

    def _holds_earlier_values(self, name: str, dtype: pl.DataType) -> bool:
        with suppress(MisfitError):
            for path, wide in self._narrowed_paths(name, dtype).items():
                convert(self._largest.get(path), wide)
            return True
        return False

    def _note_largest(self, path: _Path, column: pl.Series) -> None:
        for part in path[1:]:
            column = column.explode() if part is None else column.struct.unnest().get_column(part)
        extremes: Any = column.min(), column.max()
        if extremes[0] is not None:
            # `abs` would round a long decimal.
            magnitudes = (abs(n) if isinstance(n, int) else n.copy_abs() for n in extremes)
            self._largest[path] = max(self._largest.get(path, 0), *magnitudes)

    def _update(self, types: dict[str, pl.DataType]) -> None:
        schema = self.schema | types
        if types and not self._is_ordered:
            # Declaring a column does not move it: the first record gives the order.
            schema, self._is_ordered = types | schema, True
        if list(schema.items()) != list(self.schema.items()):
            self._set_schema(schema)

    def _set_schema(self, schema: dict[str, pl.DataType]) -> None:
        self.schema = schema
        learnt = (item for item in schema.items() if item[0] not in self.declared)
        self._number_paths = [
            path for name, dtype in learnt for path in _number_types(dtype, (name,))
        ]


def declared_schema(schema: Mapping[str, Any]) -> dict[str, pl.DataType]:
    """Return a user's `schema=` as Polars types, or raise `UsageError`."""
    if not isinstance(schema, Mapping) or not all(map(is_name, schema)):
        raise UsageError(
            'schema= takes a dict from column names to types, such as {"price": pl.Int64}, '
            f"not {schema!r}."
        )
    return {name: _declared_type(name, dtype) for name, dtype in schema.items()}


def as_row(record: Any) -> dict[Any, Any]:
    """Return a record's values by column name."""
    fields = record if type(record) is dict else as_fields(record)
    return {"value": record} if fields is None else fields


def _declared_type(name: str, given: Any) -> pl.DataType:
    with suppress(TypeError, ValueError, pl.exceptions.PolarsError):
        complete = next((dtype for bare, dtype in _DEFAULT_TYPES if given is bare), given)
        dtype = pl.DataFrame(schema=pl.Schema({name: complete})).dtypes[0]
        if not any(leaf in (pl.Object, pl.Null, pl.Unknown) for _, leaf in _leaves(dtype, ())):
            return dtype
    raise UsageError(
        f"schema= gives the column {name!r} the type {given!r}, which is not a complete column "
        'type. Use one such as int, str, pl.Decimal(12, 2), pl.Datetime("ms", "UTC") or list[str].'
    )


def _leaves(dtype: pl.DataType, path: _Path) -> Iterator[tuple[_Path, pl.DataType]]:
    if isinstance(dtype, pl.Struct):
        for name, field in field_types(dtype).items():
            yield from _leaves(field, (*path, name))
    elif isinstance(dtype, pl.List | pl.Array):
        yield from _leaves(instance(dtype.inner), (*path, None))
    else:
        yield path, dtype


def _number_types(dtype: pl.DataType, path: _Path) -> dict[_Path, pl.DataType]:
    """Return the integers and decimals in a type, at any depth."""
    return {at: leaf for at, leaf in _leaves(dtype, path) if leaf.is_integer() or leaf.is_decimal()}


def _convert_declared(column: pl.Series, dtype: pl.DataType, refused: Refusals) -> pl.Series:
    """Convert in bulk what can be, and the other values one by one."""
    is_text = column.dtype == pl.String
    parsed = parse_column(column, dtype) if is_text else nulls(column.name, dtype, len(column))
    if parsed.null_count() == column.null_count():
        return parsed
    is_left = parsed.is_null() & column.is_not_null()
    converted = []
    for position, value in zip(is_left.arg_true(), column.filter(is_left).to_list(), strict=True):
        try:
            converted.append(convert(value, dtype, parses_text=True))
        except MisfitError as error:
            converted.append(None)
            refused.setdefault(position, _reason(column.name, error))
    # `scatter` does not take every type.
    positions = pl.int_range(len(column), eager=True).scatter(
        is_left.arg_true(), pl.int_range(len(column), len(column) + len(converted), eager=True)
    )
    return pl.concat([parsed, build(column.name, converted, dtype)]).gather(positions)


def _reason(name: object, error: MisfitError) -> str:
    return f"the column {name!r} {error}"


def _without(column: pl.Series, refused: Refusals) -> pl.Series:
    is_kept = pl.Series([True]).new_from_index(0, len(column)).scatter(list(refused), False)
    return column.filter(is_kept)
