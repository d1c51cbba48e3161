"""Encodes rows as the parts of Kafka messages, one row or a whole batch at a time.

A prepared row is (key, value), or (key, value, timestamp, headers). A prepared batch is a dict with
a list for each of those parts. A timestamp is in milliseconds, and 0 means the time of sending.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, repeat
from typing import TYPE_CHECKING, Any

from rainband.connectors.brokers import as_bytes
from rainband.connectors.files.sinks.encoders import JsonEncoder
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel
from rainband.flow.times import timestamp_micros, timestamps_micros
from rainband.formats.serialization import as_json, flat_rows_as_json

if TYPE_CHECKING:
    import polars as pl

Headers = list[tuple[str, bytes | None]]
Message = tuple[bytes | None, bytes | None, int, Headers]
"""The key, the value, the timestamp and the headers."""
Field = str | Callable[[Any], Any]
"""The name of a column or an attribute, or a function of a row."""

ID_HEADER = "rainband-id"

_FRAMING_BYTES = 256  # More than the id's header and Kafka's own framing take.
_HEADER_FRAMING_BYTES = 10
_MAX_TIMESTAMP_MS = 253_402_300_800_000


class MessageEncoder:
    """Takes the options of `write_kafka`."""

    def __init__(
        self,
        key: Field | None,
        timestamp: Field | None,
        headers: Sequence[str] | Callable[[Any], Any],
        encode: Callable[[Any], bytes | None],
        encode_key: Callable[[Any], bytes | None],
        max_bytes: int,
    ) -> None:
        for name, field in {"key": key, "timestamp": timestamp}.items():
            if not (field is None or isinstance(field, str) or callable(field)):
                raise UsageError(
                    f"write_kafka's {name} must be a column's name or a function of a row, "
                    f"not {field!r}."
                )
        are_names = isinstance(headers, list | tuple) and all(type(h) is str for h in headers)
        if not (are_names or callable(headers)):
            raise UsageError(
                "write_kafka's headers must be a list of columns, or a function of a row that "
                f"returns a dict, not {headers!r}."
            )
        for name, function in {"encode": encode, "encode_key": encode_key}.items():
            if not callable(function):
                raise UsageError(f"write_kafka's {name} must be a function, not {function!r}.")
        self._key, self._timestamp, self._headers = key, timestamp, headers
        self._encode, self._encode_key, self.max_bytes = encode, encode_key, max_bytes

    @property
    def has_key(self) -> bool:
        return self._key is not None

    def prepare(self, row: object) -> tuple[Any, ...]:
        key, value = self._key_of(row), _checked(self._encode(row), "encode")
        timestamp, headers = self._timestamp_of(row), self._headers_of(row)
        size_bytes = len(key or b"") + len(value or b"") + _size_of(headers) + _FRAMING_BYTES
        if size_bytes > self.max_bytes:
            raise ValueError(
                f"The message needs {size_bytes:,} bytes, "
                f"and message.max.bytes is {self.max_bytes:,}."
            )
        return (key, value, timestamp, headers) if timestamp or headers else (key, value)

    def prepare_batch(self, rows: list[Any]) -> list[Any] | None:
        if self._encode is not as_json or (lines := flat_rows_as_json(rows)) is None:
            return None
        with suppress(Exception):  # `prepare` finds the row.
            return self._as_batch(
                lines,
                list(map(self._key_of, rows)) if self._key else None,
                list(map(self._timestamp_of, rows)) if self._timestamp else None,
                list(map(self._headers_of, rows)) if self._headers else None,
            )
        return None

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        key, timestamp, names = self._key, self._timestamp, self._headers
        is_plain = self._encode is as_json and self._encode_key is as_bytes and len(df) > 0
        if not is_plain or callable(key) or callable(timestamp) or callable(names):
            return None
        if not {*filter(None, [key, timestamp]), *names}.issubset(df.columns):
            return None
        if (lines := JsonEncoder().prepare_dataframe(df)) is None:
            return None
        try:
            headers = [zip(repeat(name), _column_as_bytes(df[name])) for name in names]
            return self._as_batch(
                b"\n".join(lines),
                _column_as_bytes(df[key]) if key else None,
                _column_as_timestamps(df[timestamp]) if timestamp else None,
                list(map(list, zip(*headers, strict=True))) if names else None,
            )
        except (TypeError, ValueError, OverflowError):  # `prepare` finds the row.
            return None

    def _as_batch(
        self,
        lines: bytes,
        keys: list[bytes | None] | None,
        timestamps: list[int] | None,
        headers: list[Headers] | None,
    ) -> list[Any] | None:
        """Return None if a message may be too large."""
        values = lines.split(b"\n")
        key_bytes = max(map(len, filter(None, keys or ())), default=0)
        header_bytes = max(map(_size_of, headers or ()), default=0)
        if max(map(len, values)) + key_bytes + header_bytes + _FRAMING_BYTES > self.max_bytes:
            return None
        return [{"keys": keys, "values": values, "timestamps": timestamps, "headers": headers}]

    def _key_of(self, row: object) -> bytes | None:
        key = _get(row, self._key)
        return None if key is None else _checked(self._encode_key(key), "encode_key")

    def _timestamp_of(self, row: object) -> int:
        if (time := _get(row, self._timestamp)) is None:
            return 0
        if not 0 < (time_ms := timestamp_micros(time) // 1000) < _MAX_TIMESTAMP_MS:
            raise ValueError(f"Kafka's timestamps begin after 1970-01-01T00:00Z, unlike {time}.")
        return time_ms

    def _headers_of(self, row: object) -> Headers:
        if callable(self._headers):
            given = self._headers(row) or ()
            pairs = given.items() if isinstance(given, Mapping) else given
        else:
            pairs = [(name, _get(row, name)) for name in self._headers]
        return [
            (str.encode(name).decode(), None if value is None else as_bytes(value))
            for name, value in pairs
            if name != ID_HEADER  # A copied message gets an id of its own.
        ]


def messages_in(parcel: Parcel, writer: str) -> Iterator[Message]:
    """Yield the messages of prepared rows and batches, each with its id as the last header."""
    for number, item in enumerate(parcel.rows, parcel.first):
        row_id = f"{writer}-{number}".encode()
        if isinstance(item, dict):
            ids = zip(repeat(ID_HEADER), map((row_id + b".%d").__mod__, count()))
            headers: Iterable[Any] = map(list, zip(ids))
            if item["headers"]:
                headers = map(list.__add__, item["headers"], headers)
            keys, timestamps = item["keys"] or repeat(None), item["timestamps"] or repeat(0)
            yield from zip(keys, item["values"], timestamps, headers, strict=False)
        else:
            timestamp, own_headers = item[2:] or (0, [])
            yield item[0], item[1], timestamp, [*own_headers, (ID_HEADER, row_id)]


def extremes_of(parcel: Parcel) -> Iterator[Message]:
    """Yield messages that show whether any key is missing, and the range of the timestamps."""
    for item in parcel.rows:
        if isinstance(item, dict):
            key = b"" if item["keys"] and None not in item["keys"] else None
            times = list(filter(None, item["timestamps"] or ())) or [0]
            yield from ((key, None, min(times), []), (key, None, max(times), []))
        elif len(item) == 4 or item[0] is None:
            yield item[0], None, item[2] if len(item) == 4 else 0, []


def _get(row: Any, field: Field | None) -> Any:
    if not isinstance(field, str):
        return field(row) if field else None
    try:
        return row[field] if isinstance(row, Mapping) else getattr(row, field)
    except KeyError:
        raise ValueError(f"The row lacks {field!r}: its columns are {list(row)}.") from None


def _checked(content: object, option: str) -> bytes | None:
    if not isinstance(content, bytes | None):
        raise TypeError(f"{option} must return bytes or None, not {type(content).__name__}.")
    return content


def _size_of(headers: Headers) -> int:
    size_bytes = _HEADER_FRAMING_BYTES * len(headers)
    for name, value in headers:
        size_bytes += len(name.encode()) + len(value or b"")
    return size_bytes


def _column_as_bytes(column: "pl.Series") -> list[bytes | None]:
    import polars as pl

    if column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return column.cast(pl.String).cast(pl.Binary).to_list()
    return [None if value is None else as_bytes(value) for value in column]


def _column_as_timestamps(column: "pl.Series") -> list[int]:
    import polars as pl

    if column.dtype == pl.Datetime:
        times = column.dt.epoch("ms")
    else:
        times = pl.Series(timestamps_micros(column.to_list()), dtype=pl.Int64) // 1000
    if not times.is_between(1, _MAX_TIMESTAMP_MS, closed="left").all():
        raise ValueError("A timestamp is out of range.")
    return times.fill_null(0).to_list()
