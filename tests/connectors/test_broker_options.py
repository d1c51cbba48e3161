"""What the connectors of Kafka and Redis do before they reach a server."""

import subprocess
import sys
import traceback

import pytest

from rainband.connectors import (
    FromEnvironment,
    KafkaMessage,
    Reading,
    read_kafka,
    read_redis_stream,
    write_kafka,
    write_redis_hash,
    write_redis_stream,
)
from rainband.core.errors import UsageError
from rainband.state import plain
from tests.connectors.typed import decode_typed

KAFKA = [read_kafka, write_kafka]
REDIS = [read_redis_stream, write_redis_stream, write_redis_hash]


def test_importing_connectors_imports_no_client():
    code = "import sys, rainband.connectors; print({'redis', 'confluent_kafka'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("make", KAFKA + REDIS)
def test_a_missing_extra_is_named_at_once(make, monkeypatch):
    extra, package = ("kafka", "confluent_kafka") if make in KAFKA else ("redis", "redis")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"rainband\[{extra}\]"):
        make("redis://host", "name")


@pytest.mark.parametrize("make", [read_kafka, read_redis_stream])
@pytest.mark.parametrize("option", ["decode", "start", "if_lost"])
def test_a_wrong_choice_lists_the_right_ones(make, option):
    with pytest.raises(UsageError, match=f"{option} must be one of '.*not 'wrong'"):
        make("redis://host", "name", **{option: "wrong"})


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: read_kafka("host"), "Name each topic"),
        (lambda: read_kafka("host", ["a", "b"]), "Name each topic"),
        (lambda: read_kafka(["host"], "a"), "commas between several"),
        (lambda: read_kafka("user:password@host", "a"), "as HOST:PORT"),
        (lambda: read_kafka("host", "a", config={"auto.offset.reset": "latest"}), "take that out"),
        (lambda: read_kafka("host", "a", start=1_780_000_000_000), "seconds since 1970"),
        (lambda: read_kafka("host", "a", key=len), "key must name a field"),
        (lambda: read_kafka("host", "a", key="a", timestamp="a"), "different fields"),
        (lambda: read_kafka("host", "a", key="id", decode="text"), "returns a dict"),
        (lambda: write_kafka("host", "a", config={"acks": 0}), "take that out"),
        (lambda: write_kafka("host", "a", key=7), "function of a row"),
        (lambda: write_kafka("host", "a", headers="trace"), "list of columns"),
        (lambda: write_kafka("host", "a", progress_topic="a"), "must not be the topic"),
    ],
)
def test_mistakes_with_kafka(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (None, [7, "1.50", '"7"', "007", "ann", "true", ""]),
        ({"id": str}, ["7", "1.50", '"7"', "007", "ann", "true", ""]),
    ],
)
def test_a_key_is_a_canonical_integer_and_otherwise_text(schema, expected):
    keys = [b"7", b"1.50", b'"7"', b"007", b"ann", b"true", b""]
    parts = [*((key, b"{}") for key in keys), (b"\xff", b"{}"), (None, None), (b"7", b"[1]")]
    messages = [KafkaMessage("a", 0, 0, None, key, value, []) for key, value in parts]
    source, rejected = read_kafka("host", "a", key="id", schema=schema), []
    records = source.decode(messages, lambda record, _: rejected.append(record))
    assert [record["id"] for record in records] == expected
    assert [(record["key"], record["value"]) for record in rejected] == [
        ("\\xff", "{}"),
        (None, None),
        ("7", "[1]"),
    ]


def keyed(*keys):
    return [KafkaMessage("a", 0, 0, None, key.encode(), b"{}", []) for key in keys]


def test_a_key_is_written_back_as_the_same_bytes():
    keys = ["12345e67", "1e3", "1.10", "1.1", "-0", "0", "-7", " 7", "7\n", '"a"', "9" * 19, "٧"]
    source, sink = read_kafka("host", "a", key="k"), write_kafka("host", "b", key="k")
    records = source.decode(keyed(*keys), None)
    assert [record["k"] for record in records if type(record["k"]) is not str] == [0, -7]
    assert [sink.prepare(record)[0].decode() for record in records] == keys


@pytest.mark.parametrize("option", [{"key": "ID"}, {"timestamp": "ID"}, {"headers": ["ID"]}])
def test_a_row_that_lacks_a_named_column_is_refused_with_its_columns(option):
    with pytest.raises(ValueError, match=r"lacks 'ID': its columns are \['id'\]"):
        write_kafka("host", "a", **option).prepare({"id": 1})


def test_a_column_of_keys_is_text_unless_it_began_with_only_integers():
    source = read_kafka("host", "a", key="k")
    frame, refused = decode_typed(source, [keyed("12", "a1"), keyed("34")])
    assert (frame["k"].to_list(), refused) == (["12", "a1", "34"], [])
    frame, [(record, reason)] = decode_typed(source, [keyed("12"), keyed("a1", "34")])
    assert (frame["k"].to_list(), record["k"]) == ([12, 34], "a1")
    assert 'schema={"k": str}' in reason


def test_json_that_is_too_deep_to_save_is_a_dead_letter():
    values = [b'{"a":' * depth + b"1" + b"}" * depth for depth in (200, 201, 700, 100_000)]
    rejected = []
    decoded = read_kafka("host", "a").decode(
        [*values, b'"%s"' % (b"[" * 500)], lambda value, _: rejected.append(value)
    )
    assert plain.load(plain.dump(decoded)) == decoded
    assert (len(decoded), rejected) == (2, values[1:])


@pytest.mark.parametrize("make", KAFKA)
def test_kafkas_password_does_not_go_to_a_cluster(make):
    make("host", "name", config={"sasl.password": FromEnvironment("NAME")}).check_for_cluster()
    with pytest.raises(UsageError, match=r"sasl\.password would travel"):
        make("host", "name", config={"sasl.password": "sesame"}).check_for_cluster()


@pytest.mark.parametrize("make", REDIS)
def test_the_password_of_redis_does_not_go_to_a_cluster(make):
    make("redis://user@host", "name").check_for_cluster()
    with pytest.raises(UsageError, match="RAINBAND_REDIS_PASSWORD"):
        make("redis://user:sesame@host", "name").check_for_cluster()


def test_a_variable_must_be_set_and_its_value_is_not_quoted(monkeypatch):
    source = read_kafka("host", "name", config={"security.protocol": FromEnvironment("SECRET")})
    monkeypatch.delenv("SECRET", raising=False)
    with pytest.raises(UsageError, match="Set the environment variable SECRET"):
        next(source.read(Reading()))
    monkeypatch.setenv("SECRET", "sesame")
    with pytest.raises(UsageError, match=r"security\.protocol") as caught:
        next(source.read(Reading()))
    assert "sesame" not in "".join(traceback.format_exception(caught.value))
