"""Thrift's compact protocol, in which a Parquet file stores its footer.

No definition file is needed. A struct is a dict from each field's number to its type and value, so
that a struct can be edited and written back with the fields that this code does not know.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)

Struct: TypeAlias = dict[int, tuple[int, Any]]
"""The value of a list is its items' type and its items. A Boolean field's type is its value."""

_FIXED_BYTES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
_LONG_LIST = 15


def decode(content: bytes) -> Struct:
    return _Reader(content).struct()


def encode(struct: Struct) -> bytes:
    """Encode a struct. One that it contains may be given as its encoded bytes.

    >>> decode(encode({1: (I64, -3), 20: (LIST, (BINARY, [b"a"]))}))
    {1: (6, -3), 20: (9, (8, [b'a']))}
    """
    pieces, last = [], 0
    for number, (kind, value) in sorted(struct.items()):
        if number - last < 16:
            pieces.append(bytes([(number - last) << 4 | kind]))
        else:
            pieces.append(bytes([kind]) + _encode_value(I16, number))
        if kind not in (TRUE, FALSE):
            pieces.append(_encode_value(kind, value))
        last = number
    return b"".join([*pieces, b"\0"])


def _encode_value(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return _varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return _varint(len(value)) + bytes(value)
    if kind in (LIST, SET):
        item_kind, items = value
        return b"".join(_list_pieces(item_kind, items))
    return encode(value) if isinstance(value, dict) else bytes(value)


def _list_pieces(kind: int, items: list[Any]) -> Iterable[bytes]:
    yield bytes([min(len(items), _LONG_LIST) << 4 | kind])
    if len(items) >= _LONG_LIST:
        yield _varint(len(items))
    for item in items:
        yield _encode_value(kind, item)


def _varint(number: int) -> bytes:
    content = bytearray()
    while number > 0x7F:
        content.append(number & 0x7F | 0x80)
        number >>= 7
    content.append(number)
    return bytes(content)


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._position = content, 0

    def struct(self) -> Struct:
        fields: Struct = {}
        number = 0
        while header := self._byte():
            step, kind = divmod(header, 16)
            number = number + step if step else self._value(I16)
            fields[number] = kind, None if kind in (TRUE, FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (I16, I32, I64):
            zigzag = self._varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if kind in (LIST, SET):
            count, item_kind = divmod(self._byte(), 16)
            count = self._varint() if count == _LONG_LIST else count
            return item_kind, [self._value(item_kind) for _ in range(count)]
        if kind == STRUCT:
            return self.struct()
        size = self._varint() if kind == BINARY else _FIXED_BYTES[kind]
        self._position += size
        return self._content[self._position - size : self._position]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._byte()) > 0x7F:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def _byte(self) -> int:
        self._position += 1
        return self._content[self._position - 1]
