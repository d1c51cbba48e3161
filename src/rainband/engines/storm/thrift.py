"""The subset of Thrift's binary protocol that Storm needs.

It is not a dependency, because workers also use it and may have only a bare Python.
"""

import io
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

_STOP, _BOOL, _BYTE, _DOUBLE, _I16, _I32, _I64, _STRING, _STRUCT, _MAP, _SET, _LIST = (
    *(0, 2, 3, 4, 6, 8),
    *range(10, 16),
)
_NUMBERS = {_BOOL: "?", _BYTE: "b", _DOUBLE: "d", _I16: "h", _I32: "i", _I64: "q"}
_CALL, _REPLY, _EXCEPTION = 0x80010001, 0x80010002, 0x80010003
_MAX_LENGTH, _MAX_DEPTH = 64 << 20, 64
_NOT_THRIFT = "the answer is not Thrift"
_CONNECT_SECS = 10


class Struct(dict[int, Any]):
    """A Thrift struct, as values by field id."""

    @classmethod
    def of(cls, *values: Any) -> "Struct":
        """Number the values as fields 1, 2, 3 and so on. None omits a field."""
        return cls({id_: value for id_, value in enumerate(values, 1) if value is not None})


class ThriftMap(list[tuple[Any, Any]]):
    """A Thrift map, as a list of pairs because a key may be a struct."""


class Long(int):
    """An integer that is sent as an i64. A plain `int` is sent as an i32."""


_TYPES: list[tuple[Any, int]] = [
    *((bool, _BOOL), (Long, _I64), (int, _I32), (float, _DOUBLE), (str | bytes, _STRING)),
    *((Struct, _STRUCT), (ThriftMap, _MAP), (list, _LIST)),
]


class RemoteError(Exception):
    """The server replied with an exception. Some of Storm's have a numeric `kind`."""

    def __init__(self, exception: Struct) -> None:
        super().__init__(exception.get(1, ""))
        self.kind = exception.get(2)


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the server's certificate must be one that the system trusts."""

    ca: str | PathLike[str] | None = None
    certificate: str | PathLike[str] | None = None
    key: str | PathLike[str] | None = None


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Connection:
    """A Thrift client. Calls raise `OSError` if the server is unreachable or is not Thrift."""

    def __init__(self, address: Address, timeout: float, tls: Tls | None = None) -> None:
        self._socket = socket.create_connection(address, min(timeout, _CONNECT_SECS))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._is_framed = tls is None  # Storm's TLS port has no frames.
        if tls:
            self._socket = _secure(self._socket, address.host, tls)
        self._socket.settimeout(timeout)
        self._input = self._socket.makefile("rb")

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def call(self, method: str, *args: Any) -> Any:
        message = struct.pack(">I", _CALL) + encode(method) + encode(0) + encode(Struct.of(*args))
        self._socket.sendall(encode(message) if self._is_framed else message)
        return read_reply(self._input.read, is_framed=self._is_framed)


def read_reply(read: Callable[[int], bytes], *, is_framed: bool) -> Any:
    reader = _Reader(read)
    if is_framed:
        reader = _Reader(io.BytesIO(reader.take(reader.length())).read)
    if (kind := reader.number("I")) not in (_REPLY, _EXCEPTION):
        raise ConnectionError(_NOT_THRIFT)
    _method, _sequence, outcome = map(reader.value, (_STRING, _I32, _STRUCT))
    if kind == _REPLY and (not outcome or 0 in outcome):
        return outcome.get(0)
    exception = outcome if kind == _EXCEPTION else outcome.popitem()[1]
    if not isinstance(exception, Struct):
        raise ConnectionError(_NOT_THRIFT)
    raise RemoteError(exception)


def encode(value: Any) -> bytes:
    kind = _type_of(value)
    if kind in _NUMBERS:
        return struct.pack(f">{_NUMBERS[kind]}", value)
    if kind == _STRING:
        content = value.encode(errors="replace") if isinstance(value, str) else value
        return struct.pack(">i", len(content)) + content
    if kind == _STRUCT:
        fields = (struct.pack(">bh", _type_of(v), id_) + encode(v) for id_, v in value.items())
        return b"".join(fields) + bytes([_STOP])
    items = value if kind == _MAP else [(item,) for item in value]
    first_item = items[0] if items else ("", "") if kind == _MAP else ("",)
    content = b"".join(encode(part) for item in items for part in item)
    return bytes(map(_type_of, first_item)) + struct.pack(">i", len(items)) + content


def decode_struct(content: bytes) -> Any:
    return _Reader(io.BytesIO(content).read).value(_STRUCT)


def _type_of(value: object) -> int:
    return next(kind for python_type, kind in _TYPES if isinstance(value, python_type))


class _Reader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def take(self, count: int) -> bytes:
        if len(content := self._read(count)) < count:
            raise ConnectionError("it closed the connection")
        return content

    def number(self, code: str) -> Any:
        return struct.unpack(f">{code}", self.take(struct.calcsize(f">{code}")))[0]

    def length(self) -> int:
        if not 0 <= (length := int(self.number("i"))) <= _MAX_LENGTH:
            raise ConnectionError(_NOT_THRIFT)
        return length

    def value(self, kind: int, depth: int = 0) -> Any:
        """Binary fields come back as text with surrogate escapes."""
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _STRING:
            return self.take(self.length()).decode(errors="surrogateescape")
        if depth == _MAX_DEPTH:
            raise ConnectionError(_NOT_THRIFT)
        inner = partial(self.value, depth=depth + 1)
        if kind == _STRUCT:
            fields = Struct()
            while (kind := self.number("b")) != _STOP:
                id_ = self.number("h")
                fields[id_] = inner(kind)
            return fields
        if kind == _MAP:
            keys, values = self.take(2)
            return ThriftMap((inner(keys), inner(values)) for _ in range(self.length()))
        if kind not in (_LIST, _SET):
            raise ConnectionError(_NOT_THRIFT)
        items = self.number("b")
        return [inner(items) for _ in range(self.length())]


def _secure(plain: socket.socket, host: str, tls: Tls) -> socket.socket:
    import ssl  # Most workers never need it, and a bare Python may lack it.

    with plain:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key)
        return context.wrap_socket(plain, server_hostname=host)
