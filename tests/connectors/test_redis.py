import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from rainband.connectors import (
    Parcel,
    Reading,
    RedisEntry,
    read_redis_stream,
    write_redis_hash,
    write_redis_stream,
)
from rainband.core.errors import RainbandError, UsageError
from tests.brokers import free_port, killed, unique_name, wait_until
from tests.connectors.contract import (
    Run,
    SinkContract,
    SinkHarness,
    SourceContract,
    SourceHarness,
    numbered,
    read,
    records_of,
    take,
    texts_of,
)
from tests.connectors.typed import read_typed

pytestmark = pytest.mark.servers


class Key:
    def __init__(self):
        self.url, self.name = os.environ["RAINBAND_REDIS"], unique_name()
        self.client = redis.from_url(self.url, protocol=2)

    def close(self):
        self.client.close()


class Stream(Key, SourceHarness, SinkHarness):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def add(self, texts):
        with self.client.pipeline() as pipeline:
            for text in texts:
                pipeline.xadd(self.name, {"name": text})
            pipeline.execute()

    def trim(self, length):
        self.client.xtrim(self.name, length, approximate=False)

    def source(self):
        return read_redis_stream(self.url, self.name, **self.options)

    def text_of(self, record):
        return record["name"]

    def sink(self):
        return write_redis_stream(self.url, self.name, **self.options)

    def forget(self):
        self.client.delete(self.name, f"rainband:written:{self.name}")

    def names(self):
        return [fields[b"name"].decode() for _, fields in self.client.xrange(self.name)]


class Hash(Key, SinkHarness):
    is_ordered = False

    def sink(self):
        return write_redis_hash(self.url, self.name)

    def row(self, name):
        return name, 1

    def names(self):
        return [name.decode() for name in self.client.hkeys(self.name)]


@pytest.fixture
def stream():
    with closing(Stream()) as stream:
        yield stream


class TestReading(SourceContract):
    @pytest.fixture(params=[True, False], ids=["following", "once"])
    def harness(self, request, stream):
        stream.options["follow"] = request.param
        return stream

    def test_large_entries_come_in_small_chunks(self, harness):
        texts = [f"{n}{'x' * 1_000_000}" for n in range(12)]
        harness.add(texts)
        with closing(harness.source().read(Reading(length=5000))) as chunks:
            taken = take(harness, chunks, 12)
        assert texts_of(taken) == texts
        assert max(len(records) for _, records in taken) < 8

    @pytest.mark.parametrize("left", [0, 2])
    def test_entries_trimmed_before_they_were_read(self, harness, caplog, left):
        harness.add(numbered(0, 3))
        position = read(harness, 3)[-1][0].position
        harness.add(numbered(3, 10))
        harness.trim(left)
        with pytest.raises(RainbandError, match=f'lost {7 - left} unread entries.*if_lost="skip"'):
            read(harness, 1, position)
        harness.options["if_lost"] = "skip"
        assert texts_of(read(harness, left, position)) == numbered(10 - left, 10)
        assert len(caplog.messages) == 1

    @pytest.mark.parametrize("length", [2, 3, 100])
    def test_an_entry_deleted_before_it_was_read(self, harness, caplog, length):
        harness.add(numbered(0, 3))
        position = read(harness, 3)[-1][0].position
        harness.add(numbered(3, 10))
        harness.client.xdel(harness.name, harness.client.xrange(harness.name)[4][0])
        with pytest.raises(RainbandError, match="lost 1 unread entries"):
            read(harness, 6, position, length=length)
        harness.options["if_lost"] = "skip"
        chunks = read(harness, 6, position, length=length)
        assert texts_of(chunks) == numbered(3, 4) + numbered(5, 10)
        harness.add(numbered(10, 11))
        harness.trim(1)
        assert texts_of(read(harness, 1, chunks[-1][0].position)) == numbered(10, 11)
        assert len(caplog.messages) == 1

    def test_entries_trimmed_in_the_middle_of_a_reading(self, harness):
        harness.add(numbered(0, 10))
        with closing(harness.source().read(Reading(length=2))) as chunks:
            next(chunk for chunk in chunks if chunk.records)
            harness.trim(5)
            with pytest.raises(RainbandError, match="lost 3 unread entries"):
                next(chunks)

    def test_trimming_and_deleting_what_was_read_loses_nothing(self, harness):
        harness.add(numbered(0, 9))
        harness.trim(6)
        harness.client.xdel(harness.name, harness.client.xrange(harness.name)[2][0])
        position = read(harness, 5, length=1)[-1][0].position
        harness.add(numbered(9, 12))
        harness.trim(3)
        assert texts_of(read(harness, 3, position)) == numbered(9, 12)

    @pytest.mark.parametrize("count", [0, 2, 9])
    def test_a_stream_that_was_replaced(self, harness, count):
        harness.add(numbered(0, 3))
        position = read(harness, 3)[-1][0].position
        harness.client.delete(harness.name)
        harness.add(numbered(0, count))
        with pytest.raises(RainbandError, match="was deleted or replaced"):
            read(harness, 1, position)
        harness.options["if_lost"] = "skip"
        assert texts_of(read(harness, count, position)) == numbered(0, count)


def test_a_bounded_read_stops_at_the_initial_last_entry(stream):
    stream.options["follow"] = False
    stream.add(numbered(0, 4))
    with closing(stream.source().read(Reading(length=3))) as chunks:
        next(chunks)
        stream.add(numbered(4, 8))
        assert texts_of(take(stream, chunks, 4)) == numbered(0, 4)


def test_latest_is_pinned_at_once(stream):
    stream.options["start"] = "latest"
    stream.add(numbered(0, 3))
    source = stream.source()
    with closing(source.read(Reading())) as chunks:
        position = next(chunks).position
    stream.add(numbered(3, 5))
    assert texts_of(read(stream, 2, position)) == numbered(3, 5)
    with closing(source.read(Reading())) as chunks:
        assert texts_of(take(stream, chunks, 2)) == numbered(3, 5)


def test_each_stream_has_its_own_position(stream):
    with closing(Stream()) as other:
        other.add(numbered(0, 5))
        stream.add(numbered(5, 8))
        position = read(stream, 2, length=1)[-1][0].position
        found = read(other, 5, position)
    assert texts_of(found) == numbered(0, 5)
    assert texts_of(read(stream, 1, found[-1][0].position)) == numbered(7, 8)


def test_a_missing_stream_is_awaited_only_when_following(stream, caplog):
    with pytest.raises(UsageError, match="does not exist"):
        next(read_redis_stream(stream.url, stream.name, follow=False).read(Reading()))
    with closing(stream.source().read(Reading())) as chunks:
        assert next(chunks).records == next(chunks).records == []
        stream.add(["first"])
        assert texts_of(take(stream, chunks, 1)) == ["first"]
    assert "does not exist yet" in caplog.text


def test_the_ways_to_decode(stream):
    good, bad = (stream.client.xadd(stream.name, {"n": value}).decode() for value in ("1", b"\xff"))
    rejected = []

    def decoded(decode):
        source = read_redis_stream(stream.url, stream.name, decode=decode, follow=False)
        chunks = source.read(Reading(length=9))
        return [r for c in chunks for r in records_of(source, c, lambda *it: rejected.append(it))]

    assert decoded("text") == [{"n": "1"}]
    assert decoded("bytes") == [{"n": b"1"}, {"n": b"\xff"}]
    assert decoded("entry") == [RedisEntry(good, {"n": b"1"}), RedisEntry(bad, {"n": b"\xff"})]
    assert decoded(lambda entry: int(entry.fields["n"])) == [1]
    assert [reason.split(":")[0] for _, reason in rejected] == ["UnicodeDecodeError", "ValueError"]


def test_a_restart_stalls_reading(stream, caplog):
    stream.add(numbered(0, 3))
    reading = Reading(length=9)
    with closing(stream.source().read(reading)) as chunks:
        take(stream, chunks, 3)
        with killed("redis"):
            assert [next(chunks).records for _ in range(3)] == [[], [], []]
            assert reading.is_stalled
        wait_until(lambda: next(chunks) and not reading.is_stalled)
        stream.add(numbered(3, 6))
        assert texts_of(take(stream, chunks, 3)) == numbered(3, 6)
    assert len(caplog.messages) == 1


def test_a_wrong_address_is_an_error():
    with pytest.raises(RainbandError, match="Check the address"):
        next(read_redis_stream(f"redis://127.0.0.1:{free_port()}", "s").read(Reading()))


class TestWritingAStream(SinkContract):
    @pytest.fixture
    def harness(self, stream):
        return stream

    def test_a_large_parcel_that_was_cut_short_is_completed(self, harness, run):
        run.sink.write(run.parcel(numbered(0, 2500)))
        run.write(numbered(0, 5000))
        assert harness.names() == numbered(0, 5000)

    def test_text_and_bytes_are_kept_and_the_rest_is_json(self, harness, run):
        row = {"text": "é", "bytes": b"\xff", "list": [1, None], "flag": True}
        run.sink.write(Parcel([run.sink.prepare(row)], 0))
        [(_, fields)] = harness.client.xrange(harness.name)
        assert list(fields.values()) == ["é".encode(), b"\xff", b"[1,null]", b"true"]

    def test_the_widest_row_is_written_and_others_are_dead_letters(self, harness, run):
        run.sink.write(Parcel([run.sink.prepare(list(range(3900)))], 0))
        assert harness.client.xlen(harness.name) == 1
        for row in ({}, list(range(3901))):
            with pytest.raises(ValueError, match="fields"):
                run.sink.prepare(row)

    def test_a_restart_stalls_writing(self, harness, run, caplog):
        parcel = run.write(numbered(0, 3))
        with ThreadPoolExecutor(1) as pool:
            with killed("redis"):
                writing = pool.submit(run.write, numbered(3, 6))
                wait_until(lambda: caplog.messages)
            writing.result()
        run.sink.write(parcel)
        assert harness.names() == numbered(0, 6)

    @pytest.mark.parametrize("call", ["open", "write", "finish"])
    def test_rows_that_redis_lost_stop_the_job(self, harness, run, call):
        run.write(numbered(0, 3))
        harness.forget()
        with pytest.raises(RainbandError, match=r'no record of 3 rows.*if_lost="skip"'):
            getattr(run, call)(*[numbered(3, 6)] * (call == "write"))
        assert harness.names() == []

    def test_rows_that_redis_lost_may_be_skipped(self, harness, run, caplog):
        run.write(numbered(0, 3))
        harness.forget()
        harness.options["if_lost"] = "skip"
        run.open()
        run.write(numbered(3, 6))
        assert harness.names() == numbered(3, 6)
        assert ["no record of 3 rows" in message for message in caplog.messages] == [True]

    def test_large_rows_are_sent_in_several_requests(self, harness, run):
        names = [f"{n}{'x' * 1_000_000}" for n in range(12)]
        limit = "client-query-buffer-limit"
        before = harness.client.config_get(limit)[limit]
        harness.client.config_set(limit, "8mb")
        try:
            run.write(names)
        finally:
            harness.client.config_set(limit, before)
        assert harness.names() == names

    def test_a_key_of_another_type_is_refused(self, harness):
        harness.client.set(harness.name, "text")
        with closing(Run(harness)) as run, pytest.raises(UsageError, match="is a string"):
            run.open()


class TestWritingAHash(SinkContract):
    @pytest.fixture
    def harness(self):
        with closing(Hash()) as harness:
            yield harness

    def test_a_late_repeat_does_not_undo_a_later_value(self, harness, run):
        sink = run.sink
        early = Parcel([sink.prepare(("a", 1)), sink.prepare((("b", 2), {"n": 1}))], 0)
        for parcel in (early, Parcel([sink.prepare(("a", 2))], 2), early):
            sink.write(parcel)
        assert harness.client.hgetall(harness.name) == {b"a": b"2", b'["b",2]': b'{"n":1}'}

    def test_a_value_over_the_limit_is_not_taken_for_an_outage(self, run, caplog):
        with pytest.raises(RainbandError, match="raise its proto-max-bulk-len"):
            run.sink.write(Parcel([run.sink.prepare(("a", bytes((512 << 20) + 1)))], 0))
        assert not caplog.messages

    @pytest.mark.parametrize("row", ["ab", {"a": 1, "b": 2}, (1, 2, 3)])
    def test_a_row_that_is_not_a_pair_is_a_dead_letter(self, harness, row):
        with pytest.raises(TypeError, match="pairs"):
            harness.sink().prepare(row)


def test_declared_fields_are_parsed_from_their_text():
    with closing(Stream(follow=False, schema={"name": int})) as stream:
        stream.add(["1", "two", "3"])
        frame, dead_letters = read_typed(stream.source())
    assert frame["name"].to_list() == [1, 3]
    assert [record for record, _ in dead_letters] == [{"name": "two"}]


def test_a_table_tells_when_it_is_behind_and_how_far_it_is_complete():
    reading = Reading(length=2, is_table=True)
    with closing(Stream()) as stream:
        stream.add(numbered(0, 5))
        with closing(stream.source().read(reading)) as chunks:
            assert (next(chunks).complete_at, reading.is_behind) == (0, True)
            reading.awaited_at, progress = time.time(), []
            for _ in range(3):
                progress.append((next(chunks).complete_at >= reading.awaited_at, reading.is_behind))
                stream.add(["later"])
            assert progress == [(False, True), (False, True), (True, True)]
            assert (len(next(chunks).records), reading.is_behind) == (2, False)
            reading.awaited_at = time.time()
            assert next(chunks).complete_at >= reading.awaited_at
