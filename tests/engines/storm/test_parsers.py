"""Thrift and multilang, on bytes that come in any pieces or make no sense."""

import io
import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband.engines.storm.thrift import (
    Long,
    RemoteError,
    Struct,
    ThriftMap,
    decode_struct,
    encode,
    read_reply,
)
from rainband.engines.storm.worker.multilang import MessageSplitter

VALUES = st.recursive(
    st.booleans()
    | st.integers(-(2**31), 2**31 - 1)
    | st.integers(-(2**63), 2**63 - 1).map(Long)
    | st.floats(allow_nan=False)
    | st.text(),
    lambda inner: (
        st.dictionaries(st.integers(0, 600), inner, max_size=4).map(Struct)
        | inner.map(lambda item: [item, item])
        | st.tuples(inner, inner).map(lambda pair: ThriftMap([pair]))
    ),
    max_leaves=8,
)
REPLY = struct.pack(">I", 0x80010002) + encode("method") + encode(0)


def reply(content):
    return read_reply(io.BytesIO(content).read, is_framed=False)


@given(VALUES)
def test_thrift_gives_back_what_it_was_given(value):
    assert decode_struct(encode(Struct.of(value))) == {1: value}
    assert reply(REPLY + encode(Struct({0: value}))) == value


@given(VALUES, st.data())
def test_a_damaged_reply_is_a_broken_connection(value, data):
    content = REPLY + encode(Struct({0: value}))
    index = data.draw(st.integers(0, len(content) - 1))
    with pytest.raises(ConnectionError):
        reply(content[:index])
    with suppress(ConnectionError, RemoteError):
        reply(content[:index] + data.draw(st.binary(max_size=3)) + content[index + 1 :])


@pytest.mark.parametrize(
    "content",
    [b"\x0c\0\0" * 5000, encode(Struct.of("no exception")), b"\x0b\0\0\x7f\xff\xff\xff"],
    ids=["nested", "mistyped", "huge"],
)
def test_nonsense_is_not_thrift(content):
    with pytest.raises(ConnectionError, match="not Thrift"):
        reply(REPLY + content)


@given(st.lists(st.lists(st.sampled_from(["end", "\nend\n", "é", ""]))), st.integers(1, 12))
def test_multilang_messages_may_come_in_any_pieces(messages, size):
    stream = "".join(f"{json.dumps(each, ensure_ascii=False)}\nend\n" for each in messages).encode()
    splitter = MessageSplitter()
    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [message for piece in pieces for message, _ in splitter.add(piece)] == messages
