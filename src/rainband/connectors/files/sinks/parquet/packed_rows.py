"""Encodes Python rows as MessagePack, with an extension type for each value that it lacks."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.msgpack import Decoder, Encoder, Ext

from rainband.formats.serialization import as_columns

# These numbers are stored.
_INTEGER, _DECIMAL, _DATE, _TIME, _LOCAL_DATETIME, _ZONED_DATETIME, _DURATION = range(7)

_NATIVE_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_KEPT_TYPES = (bytes, bytearray, memoryview, Decimal, date, time, datetime, timedelta)
_LEAF_TYPES = _NATIVE_TYPES.union(_KEPT_TYPES)
_NATIVE_INTEGERS = range(-(1 << 63), 1 << 64)
_MICROSECOND = timedelta(microseconds=1)
_LONG_ARRAY = b"\xdd"
_encode = Encoder().encode


def typed_columns(row: object) -> dict[str, Any]:
    """Return a row's fields by name, keeping the types that Parquet has."""
    if (
        type(row) is dict
        and _LEAF_TYPES.issuperset(map(type, row.values()))
        and {str}.issuperset(map(type, row))
    ):
        return row
    return as_columns(row, keep=_KEPT_TYPES)


def pack_row(columns: dict[str, Any]) -> bytes:
    """Encode the result of `typed_columns`."""
    try:
        return _encode({n: v if type(v) in _NATIVE_TYPES else _pack(v) for n, v in columns.items()})
    except OverflowError:  # It is rare for an integer to need the extension type.
        return _encode(_pack(columns))


def join_rows(rows: list[bytes]) -> bytes:
    return b"".join([_LONG_ARRAY, len(rows).to_bytes(4), *rows])


def unpack_rows(joined: bytes) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = _decode(joined)
    return rows


def _pack(value: Any) -> Any:
    match value:
        case datetime():
            return value if value.tzinfo is UTC else _pack_datetime(value)
        case dict():
            return {name: _pack(item) for name, item in value.items()}
        case list():
            return list(map(_pack, value))
        case int() if type(value) is int and value not in _NATIVE_INTEGERS:
            return _extension(_INTEGER, value)
        case Decimal():
            return _extension(_DECIMAL, value)
        case date():
            return _extension(_DATE, value.isoformat())
        case time() if value.tzinfo is None:  # Parquet has no time of day in a zone.
            return _extension(_TIME, value.isoformat())
        case timedelta():
            return _extension(_DURATION, value // _MICROSECOND)
    return value


def _pack_datetime(value: datetime) -> datetime | Ext:
    if value.utcoffset() is None:
        return _extension(_LOCAL_DATETIME, value.isoformat())
    instant, zone = value.astimezone(UTC), getattr(value.tzinfo, "key", None) or "UTC"
    return instant if zone == "UTC" else Ext(_ZONED_DATETIME, _encode((instant, zone)))


def _extension(code: int, value: object) -> Ext:
    return Ext(code, str(value).encode())


_PARSERS: Mapping[int, Callable[[str], object]] = {
    _INTEGER: int,
    _DECIMAL: Decimal,
    _DATE: date.fromisoformat,
    _TIME: time.fromisoformat,
    _LOCAL_DATETIME: datetime.fromisoformat,
    _DURATION: lambda text: int(text) * _MICROSECOND,
}


def _unpack(code: int, content: memoryview) -> object:
    if code != _ZONED_DATETIME:
        return _PARSERS[code](str(content, "utf-8"))
    instant, zone = _decode_zoned(content)
    try:
        return instant.astimezone(ZoneInfo(zone))
    except (LookupError, ValueError):  # This machine lacks the zone.
        return instant


_decode = Decoder(ext_hook=_unpack).decode
_decode_zoned = Decoder(tuple[datetime, str]).decode
