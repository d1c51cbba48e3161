"""Describes lines that all have one shape, for the scanner and its kernels."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import polars as pl

JSON = -1
"""Stands for the separator of JSON, which has none."""
MISSING = -(2**63)
"""The value that the kernels give a null."""
FREE_IRREGULAR_LINES, LINES_PER_IRREGULAR = 20, 50
"""With more irregular lines than these allow, the scanner gives up: Polars' readers are faster."""


class Kind(IntEnum):
    """What the scanner accepts as a field's value, beside null."""

    NULL = 0
    BOOLEAN = 1
    INTEGER = 2
    FLOAT = 3
    TEXT = 4
    TIME = 5


class Field(NamedTuple):
    name: str
    prefix: bytes
    """What comes between the previous value and this one."""
    dtype: pl.DataType
    is_wanted: bool

    @property
    def kind(self) -> Kind:
        return _KINDS[type(self.dtype)]


class Template(NamedTuple):
    fields: Sequence[Field]
    suffix: bytes
    separator: int = JSON
    """The byte that ends a cell of CSV."""


_KINDS: dict[object, Kind] = {
    pl.Null: Kind.NULL,
    pl.Boolean: Kind.BOOLEAN,
    pl.Int64: Kind.INTEGER,
    pl.Float64: Kind.FLOAT,
    pl.String: Kind.TEXT,
    pl.Datetime: Kind.TIME,
}


def is_scanned(dtype: pl.DataType | None) -> bool:
    """Return whether the scanner makes columns of this type."""
    return type(dtype) in _KINDS and getattr(dtype, "time_zone", None) in (None, "UTC")


def declared_time(name: str, declared: Mapping[str, pl.DataType]) -> pl.DataType | None:
    dtype = declared.get(name)
    return dtype if isinstance(dtype, pl.Datetime) and is_scanned(dtype) else None
