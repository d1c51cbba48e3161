"""The hash that assigns keys to tasks and key groups. Changing it would move keys."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Complex, Integral, Number, Real
from operator import itemgetter
from struct import Struct
from typing import Any
from uuid import UUID
from zlib import crc32


def stable_hash(key: object) -> int:
    """Hash a key to 32 bits, identically in every process.

    Equal keys, such as 1 and 1.0, have equal hashes.
    """
    if isinstance(key, str):
        return crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, bytes):
        return crc32(key)
    if isinstance(key, tuple):
        return crc32(b"".join(stable_hash(part).to_bytes(4) for part in key))
    if isinstance(key, int | Number):
        return crc32(_exact_value(key).encode())
    if isinstance(key, date):
        day = key.astimezone(UTC) if isinstance(key, datetime) and key.tzinfo else key
        return crc32(day.isoformat().encode())
    if isinstance(key, UUID):
        return crc32(key.bytes)
    if key is None:
        return 0
    raise TypeError(
        f"cannot group by a {type(key).__name__}: "
        "a key is None, a number, a string, bytes, a date or datetime, a UUID, or a tuple of those"
    )


def stable_hashes(keys: Sequence[Any]) -> list[int]:
    """Return each key's `stable_hash`. Fast if all are text, bytes, ints or tuples of those."""
    with suppress(TypeError, UnicodeError):
        return list(map(crc32, map(str.encode, keys)))
    types = set(map(type, keys))
    if types == {bytes}:
        return list(map(crc32, keys))
    if types == {int}:
        return list(map(crc32, map(b"%x".__mod__, keys)))
    if types == {tuple} and (width := len(keys[0])) and set(map(len, keys)) == {width}:
        columns = (stable_hashes(list(map(itemgetter(index), keys))) for index in range(width))
        return list(map(crc32, map(Struct(f">{width}I").pack, *columns)))
    return list(map(stable_hash, keys))


def _exact_value(number: Any) -> str:
    if isinstance(number, int | Integral):
        return f"{int(number):x}"
    if isinstance(number, Complex) and not isinstance(number, Real):
        real = _exact_value(number.real)
        return f"{real}+{_exact_value(number.imag)}j" if number.imag else real
    try:
        numerator, denominator = number.as_integer_ratio()
    except (OverflowError, ValueError):  # Infinities and NaN have no ratio.
        return str(float(number))
    return f"{numerator:x}" if denominator == 1 else f"{numerator:x}/{denominator:x}"
