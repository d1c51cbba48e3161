"""The scanner's Numba kernels, which check and parse each line in one pass.

They take only the usual spellings of each type, and leave any other line to the tolerant parser.
No value matches a line feed, and the content ends in one, so no loop needs to check for the end.
They run without Python, so they cannot allocate or raise.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np

from rainband.flow.columns.scanning.templates import (
    FREE_IRREGULAR_LINES,
    JSON,
    LINES_PER_IRREGULAR,
    MISSING,
    Kind,
)

Bytes: TypeAlias = Any
Ints: TypeAlias = Any
"""Pointers to bytes, and to 64-bit integers."""
F = TypeVar("F", bound=Callable[..., Any])

_PREFIX_LENGTH, _KIND, _TICK, _COLUMN_START, _PLAN_WIDTH = range(5)
"""The plan has these for each field, and then for the line's suffix. An unwanted column is -1."""
_NO_MATCH = -1
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_MAX_INTEGER_DIGITS, _MAX_EXACT_DIGITS, _MAX_FLOAT_DIGITS = 19, 15, 17
_LF, _CR, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'
_PLUS, _MINUS, _DOT, _COLON, _ZERO, _EIGHT, _NINE = b"+-.:089"
_LOWER_E, _UPPER_E, _UPPER_T, _UPPER_Z = b"eETZ"
_FIRST_OF_BOM = 0xEF
_NULL, _TRUE, _FALSE = map(tuple, (b"null", b"true", b"false"))
_DAYS_BEFORE_MONTH = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365)
_signed = cast(Callable[[Any], int], np.int64)


def _inlined(function: F) -> F:
    return cast(F, numba.njit(function, forceinline=True, **_OPTIONS))


def compiled_kernels() -> dict[str, Any]:
    word, byte_pointer, word_pointer = (
        numba.int64,
        *map(numba.types.CPointer, (numba.uint8, numba.int64)),
    )
    data, plan = (byte_pointer, word), (byte_pointer, word_pointer, word)
    signatures: dict[Callable[..., int], Any] = {
        scan_lines: word(*data, *plan, word, word_pointer, word_pointer),
        join_spans: word(byte_pointer, word_pointer, word, byte_pointer),
    }
    return {
        kernel.__name__: numba.cfunc(signature, **_OPTIONS)(kernel)
        for kernel, signature in signatures.items()
    }


def join_spans(data: Bytes, spans: Ints, count: int, lines: Bytes) -> int:
    """Copy each span as a line, and return their size. A span has its start in its upper half."""
    end = 0
    for number in range(count):
        start, length = spans[number] >> 32, spans[number] & 0xFFFFFFFF
        for offset in range(length):
            lines[end + offset] = data[start + offset]
        lines[end + length], end = _LF, end + length + 1
    return end


def scan_lines(
    data: Bytes,
    size: int,
    literals: Bytes,
    plan: Ints,
    fields: int,
    separator: int,
    values: Ints,
    irregular: Ints,
) -> int:
    """Fill `values` and `irregular`. Return the number of rows, or 0 to give up."""
    start = rows = irregular_count = 0
    while start < size:
        end = _scan_line(data, start, literals, plan, fields, separator, values, rows)
        if end != _NO_MATCH:
            start, rows = end, rows + 1
            continue
        if irregular_count >= FREE_IRREGULAR_LINES + rows // LINES_PER_IRREGULAR:
            return 0
        irregular[irregular_count] = rows + irregular_count
        irregular_count += 1
        while data[start] != _LF:
            if data[start] == _CR and data[start + 1] != _LF:  # It too ends a line.
                return 0
            start += 1
        start += 1
    return rows


@_inlined
def _scan_line(
    data: Bytes,
    at: int,
    literals: Bytes,
    plan: Ints,
    fields: int,
    separator: int,
    values: Ints,
    row: int,
) -> int:
    """Store the line's values, and return where the next line begins."""
    is_filled, literal = separator == JSON, 0  # A row of empty cells is no record.
    if data[at] == _FIRST_OF_BOM:
        return _NO_MATCH
    for field in range(0, (fields + 1) * _PLAN_WIDTH, _PLAN_WIDTH):
        length = plan[field + _PREFIX_LENGTH]
        for offset in range(length):
            if data[at + offset] != literals[literal + offset]:
                return _NO_MATCH
        at, literal = at + length, literal + length
        if field < fields * _PLAN_WIDTH:
            at, value = _value(data, at, plan[field + _KIND], plan[field + _TICK], separator)
            if at == _NO_MATCH:
                return _NO_MATCH
            is_filled |= value != MISSING
            if plan[field + _COLUMN_START] >= 0:
                values[plan[field + _COLUMN_START] + row] = value
    at += data[at] == _CR
    return at + 1 if is_filled and data[at] == _LF else _NO_MATCH


@_inlined
def _value(data: Bytes, at: int, kind: int, tick: int, separator: int) -> tuple[int, int]:
    """Return the end of a value, and the value as a number or a span."""
    first, is_json = data[at], separator == JSON
    if is_json and _starts_with(data, at, _NULL):
        return at + len(_NULL), MISSING
    if not is_json and first in (separator, _LF, _CR):
        return at, MISSING
    if kind == Kind.INTEGER:
        return _integer(data, at)
    if kind == Kind.FLOAT:
        end = _float_end(data, at)
        return end, at << 32 | end - at
    if kind == Kind.BOOLEAN:
        if _starts_with(data, at, _TRUE):
            return at + len(_TRUE), 1
        return at + len(_FALSE) if _starts_with(data, at, _FALSE) else _NO_MATCH, 0
    if kind == Kind.NULL or (first != _QUOTE if is_json else first == _SPACE):
        return _NO_MATCH, 0
    at += is_json
    if kind == Kind.TIME:
        end, value = _time(data, at, tick)
    else:
        end = _text_end(
            data, at, _QUOTE if is_json else separator, _BACKSLASH if is_json else _QUOTE
        )
        value = at << 32 | end - at
    if end == _NO_MATCH or (is_json and data[end] != _QUOTE):
        return _NO_MATCH, 0
    return end + is_json, value


@_inlined
def _text_end(data: Bytes, at: int, closing: int, special: int) -> int:
    byte = data[at]
    while byte >= _SPACE and byte != closing and byte != special:
        at += 1
        byte = data[at]
    return at


@_inlined
def _integer(data: Bytes, at: int) -> tuple[int, int]:
    is_negative = data[at] == _MINUS
    start = end = at + is_negative
    number = np.uint64(0)
    while _is_digit(data[end]):
        number, end = number * np.uint64(10) + np.uint64(data[end] - _ZERO), end + 1
    first, digits = data[start], end - start
    is_short = digits < _MAX_INTEGER_DIGITS or (digits == _MAX_INTEGER_DIGITS and first <= _EIGHT)
    if not (digits and is_short) or (first == _ZERO and (digits > 1 or is_negative)):
        return _NO_MATCH, 0
    return end, -_signed(number) if is_negative else _signed(number)


@_inlined
def _float_end(data: Bytes, at: int) -> int:
    """Return the end of a number that a float holds with all its digits."""
    start = at + (data[at] == _MINUS)
    end = whole_end = _digits_end(data, start)
    is_below_one = data[start] == _ZERO
    if end == start or (is_below_one and end > start + 1):
        return _NO_MATCH
    digits = 0 if is_below_one else end - start
    if data[end] == _DOT:
        significant = end + 1
        while is_below_one and data[significant] == _ZERO:
            significant += 1
        end = _digits_end(data, end + 1)
        if end == whole_end + 1:
            return _NO_MATCH
        digits += end - significant
    if data[end] == _LOWER_E or data[end] == _UPPER_E:
        exponent = end + 1 + (data[end + 1] == _PLUS or data[end + 1] == _MINUS)
        end = _digits_end(data, exponent)
        if not 1 <= end - exponent <= 2:
            return _NO_MATCH
    if end == whole_end and (digits > _MAX_EXACT_DIGITS or (is_below_one and start > at)):
        return _NO_MATCH
    return end if digits <= _MAX_FLOAT_DIGITS else _NO_MATCH


@_inlined
def _time(data: Bytes, at: int, tick: int) -> tuple[int, int]:
    """Parse ISO 8601 with seconds, as ticks of this many nanoseconds since 1970."""
    days = _days(data, at)
    if days == MISSING or not (data[at + 10] == _UPPER_T or data[at + 10] == _SPACE):
        return _NO_MATCH, 0
    minutes = _minutes(data, at + 11)
    secs = _pair(data, at + 17) if minutes >= 0 and data[at + 16] == _COLON else _NO_MATCH
    if not 0 <= secs < 60:
        return _NO_MATCH, 0
    at, nanoseconds, scale = at + 19, 0, 10**9
    if data[at] == _DOT:
        at += 1
        while _is_digit(data[at]):
            if scale == 1:
                return _NO_MATCH, 0
            scale //= 10
            nanoseconds, at = nanoseconds + (_signed(data[at]) - _ZERO) * scale, at + 1
        if scale == 10**9 or (scale < tick and nanoseconds % tick):
            return _NO_MATCH, 0
    sign = data[at]
    if sign in (_PLUS, _MINUS):
        offset = _minutes(data, at + 1)
        if offset < 0:
            return _NO_MATCH, 0
        at, minutes = at + 6, minutes - offset if sign == _PLUS else minutes + offset
    else:
        at += sign == _UPPER_Z
    return at, (((days * 1440 + minutes) * 60 + secs) * 10**9 + nanoseconds) // tick


@_inlined
def _days(data: Bytes, at: int) -> int:
    """Parse YYYY-MM-DD as days since 1970, in years where every fourth is a leap year."""
    century = _pair(data, at)
    years = _pair(data, at + 2) if century >= 0 else _NO_MATCH
    if years < 0 or data[at + 4] != _MINUS:
        return MISSING
    year, month = century * 100 + years, _pair(data, at + 5)
    if not (1900 < year < 2100 and 1 <= month <= 12 and data[at + 7] == _MINUS):
        return MISSING
    is_leap, day = year % 4 == 0, _pair(data, at + 8)
    before = _DAYS_BEFORE_MONTH[month - 1] + (is_leap and month > 2)
    if not 1 <= day <= _DAYS_BEFORE_MONTH[month] + (is_leap and month >= 2) - before:
        return MISSING
    return (year - 1970) * 365 + (year - 1969) // 4 + before + day - 1


@_inlined
def _minutes(data: Bytes, at: int) -> int:
    """Parse HH:MM."""
    hours = _pair(data, at)
    minutes = _pair(data, at + 3) if hours >= 0 and data[at + 2] == _COLON else _NO_MATCH
    return hours * 60 + minutes if hours < 24 and 0 <= minutes < 60 else _NO_MATCH


@_inlined
def _pair(data: Bytes, at: int) -> int:
    if not (_is_digit(data[at]) and _is_digit(data[at + 1])):
        return _NO_MATCH
    return (_signed(data[at]) - _ZERO) * 10 + _signed(data[at + 1]) - _ZERO


@_inlined
def _digits_end(data: Bytes, at: int) -> int:
    while _is_digit(data[at]):
        at += 1
    return at


@_inlined
def _starts_with(data: Bytes, at: int, word: tuple[int, ...]) -> bool:
    for offset in range(len(word)):  # noqa: SIM110
        if data[at + offset] != word[offset]:
            return False
    return True


@_inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE
