"""The Kafka source in event time: splits, tables, start times and tombstones."""

import time
from contextlib import closing
from datetime import UTC, date, datetime
from itertools import islice

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from rainband.connectors import Reading, read_archive, read_kafka
from rainband.core.errors import RainbandError
from tests.connectors.archive.support import archive, results_of
from tests.connectors.contract import numbered, records_of
from tests.connectors.test_kafka import Topic, results
from tests.connectors.typed import read_typed

pytestmark = pytest.mark.servers


def until(chunks, condition):
    """Return the chunks up to the first that meets the condition."""
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        assert len(taken) < 200, "It never happened."
        if condition(chunk):
            return taken
    pytest.fail("The source ended.")


def is_at_end(chunk):
    return set(chunk.splits.values()) == {0}


def with_splits(source, chunks):
    """Return each record with the name of its split."""
    pairs = []
    for chunk in chunks:
        names, numbers, records = list(chunk.splits), chunk.split_numbers, records_of(source, chunk)
        numbers = [numbers] * len(records) if isinstance(numbers, int) else numbers
        pairs += zip(records, (names[number] for number in numbers), strict=True)
    return pairs


def send_to(topic, partitions):
    """Send each partition its own number and a tombstone. Return what `with_splits` should."""
    topic.send({"value": value, "partition": n} for n in partitions for value in (b"%d" % n, None))
    return [(n, f"{topic.name}/{n}") for n in partitions]


@pytest.mark.parametrize("is_tapped", [False, True])
def test_each_partition_is_a_split_with_its_lag(is_tapped):
    topic = Topic(partitions=4)
    expected, source = send_to(topic, [1, 3, 3, 2, 1, 1, 1, 1, 1, 1, 1]), topic.source()
    with closing(source.read(Reading(length=4, is_tapped=is_tapped, tracks_splits=True))) as chunks:
        taken = until(chunks, is_at_end)
    assert with_splits(source, taken) == expected
    assert set(taken[0].splits.values()) <= {None}
    first = next(chunk for chunk in taken if chunk.records)
    assert first.splits[f"{topic.name}/0"] == 0
    assert first.splits[f"{topic.name}/1"] >= 14
    assert list(taken[-1].splits) == [f"{topic.name}/{n}" for n in range(4)]


def test_a_bounded_read_leaves_out_the_partitions_that_it_has_finished():
    topic = Topic(partitions=3, follow=False)
    expected, source = send_to(topic, [1, 2, 1, 2, 2, 2, 2]), topic.source()
    chunks = list(source.read(Reading(length=2, tracks_splits=True)))
    assert with_splits(source, chunks) == expected
    assert not any(f"{topic.name}/0" in chunk.splits for chunk in chunks)
    assert list([chunk for chunk in chunks if chunk.records][-1].splits) == [f"{topic.name}/2"]


def test_history_has_the_live_splits_and_is_never_at_its_end(tmp_path):
    topic = Topic(partitions=3)
    expected = send_to(topic, [1, 0, 1])
    archive(read_kafka(topic.brokers, topic.name, follow=False), tmp_path)
    expected += send_to(topic, [2, 0])
    source = read_archive(tmp_path, then=topic.source())
    with closing(source.read(Reading(length=4, tracks_splits=True, is_table=True))) as chunks:
        taken = until(chunks, is_at_end)
    assert with_splits(source, taken) == expected
    for chunk in (chunk for chunk in taken if chunk.is_history):
        assert chunk.splits == {f"{topic.name}/{n}": None for n in range(3)}
        assert chunk.complete_at == 0
    alone = read_archive(tmp_path)
    pairs = with_splits(alone, alone.read(Reading(length=4, tracks_splits=True)))
    assert [name for _, name in pairs] == [f"{topic.name}/{n}" for n in (1, 1, 0, 0, 1, 1)]


def read_until_complete(source, reading, chunks):
    """Await the present as a lookup would, and return the records that come until then."""
    reading.awaited_at = awaited_at = time.time()
    taken = until(chunks, lambda chunk: chunk.complete_at >= awaited_at)
    return [record for chunk in taken for record in records_of(source, chunk)]


def test_a_table_is_complete_once_all_that_was_committed_is_read():
    topic, reading = Topic(partitions=2), Reading(length=3, is_table=True)
    producer = Producer(topic.client_config | {"transactional.id": topic.name})
    producer.init_transactions(60)
    topic.add(numbered(0, 10))
    source = topic.source()
    with closing(source.read(reading)) as chunks:
        assert next(chunks).complete_at == 0
        assert read_until_complete(source, reading, chunks) == numbered(0, 10)
        producer.begin_transaction()
        topic.add(["aborted"] * 2, producer)
        producer.abort_transaction(60)
        producer.begin_transaction()
        topic.add(["open"], producer)
        assert read_until_complete(source, reading, chunks) == []
        producer.commit_transaction(60)
        until(chunks, lambda chunk: chunk.records)
        assert read_until_complete(source, reading, chunks) == []
        assert next(chunks).complete_at == next(chunks).complete_at  # Nothing waits.


def test_a_table_that_is_never_idle_becomes_complete():
    topic, reading = Topic(), Reading(length=1, is_table=True)
    producer, source = Producer(topic.client_config | {"linger.ms": 0}), topic.source()
    topic.add(numbered(0, 20))

    def outpaced(chunks):
        for chunk in chunks:
            topic.add(["later"] * 2, producer)
            yield chunk

    with closing(source.read(reading)) as chunks:
        assert read_until_complete(source, reading, outpaced(chunks))[:20] == numbered(0, 20)


def test_a_table_is_not_complete_without_a_new_partition():
    topic, reading = Topic(), Reading(is_table=True)
    source = topic.source()
    with closing(source.read(reading)) as chunks:
        assert read_until_complete(source, reading, chunks) == []
        results(topic.admin.create_partitions([NewPartitions(topic.name, 2)]))
        topic.partitions = 2
        topic.await_leaders()
        topic.add(["new"], partition=1)
        assert read_until_complete(source, reading, chunks) == ["new"]


def read_from(topic, start, **options):
    source = read_kafka(topic.brokers, topic.name, start=start, follow=False, **options)
    chunks = source.read(Reading(length=100))
    return [record for chunk in chunks for record in records_of(source, chunk)]


def send_days(topic, days, partition=0):
    """Send the numbers of some days of January 1970, each at its midnight."""
    for day in days:
        topic.add([day], partition=partition, timestamp=(day - 1) * 86_400_000)


def test_each_partition_starts_at_its_first_message_from_a_time():
    topic = Topic(partitions=3)
    send_days(topic, [2, 3, 5])
    send_days(topic, [2], partition=1)
    assert read_from(topic, date(1970, 1, 3)) == [3, 5]
    assert read_from(topic, datetime(1970, 1, 3, microsecond=1, tzinfo=UTC)) == [5]
    assert read_from(topic, "1969-12-31T23:59:59.999Z") == [2, 2, 3, 5]


def test_a_start_time_is_resolved_once():
    topic = Topic(start="1970-01-09")
    send_days(topic, [2])
    source = topic.source()
    with closing(source.read(Reading())) as chunks:
        position = until(chunks, lambda chunk: chunk.position)[-1].position
    send_days(topic, [3])
    for reader, saved in (source, None), (topic.source(), position):
        with closing(reader.read(Reading(saved))) as chunks:
            assert until(islice(chunks, 20), lambda chunk: chunk.records)[-1].records == [b"3"]


def test_a_start_time_that_the_topic_no_longer_reaches_is_a_loss(caplog):
    topic = Topic()
    send_days(topic, [2, 3, 4, 5])
    topic.expire(before=2)
    assert read_from(topic, "1970-01-05") == [5]
    with pytest.raises(RainbandError, match=r'reaches back to 1970-01-03T.*if_lost="skip"'):
        read_from(topic, "1970-01-03")
    assert read_from(topic, "1970-01-03", if_lost="skip") == [4, 5]
    assert len(caplog.messages) == 1


def test_a_start_time_within_the_retention_is_no_loss():
    topic, now = Topic(config={"retention.ms": "3600000"}), int(time.time())
    topic.add(["expired"], timestamp=(now - 4000) * 1000)
    topic.add(["kept"], timestamp=now * 1000)
    topic.expire(before=1)
    assert read_from(topic, now - 600) == ["kept"]
    with pytest.raises(RainbandError, match="no longer reaches back"):
        read_from(topic, now - 5000)


def test_keys_timestamps_and_tombstones_become_fields(tmp_path):
    topic = Topic()
    topic.send([{"key": "7", "value": '{"id":0,"name":"Ann"}'}, {"key": "7"}, {"value": "{}"}])
    first, second, third = (datetime(1970, 1, 1, 0, 0, 1, n * 1000, UTC) for n in (1, 2, 3))
    expected = [
        {"id": 7, "name": "Ann", "__deleted": False, "at": first},
        {"id": 7, "__deleted": True, "at": second},
    ]
    source = read_kafka(topic.brokers, topic.name, key="id", timestamp="at", follow=False)
    assert results_of(source, dead_letters=tmp_path / "dead") == expected
    assert "the message has no key" in (tmp_path / "dead").read_text()
    frame, dead_letters = read_typed(source)
    assert frame.to_dicts() == [{"name": None} | record for record in expected]
    assert len(dead_letters) == 1
    archive(source, tmp_path / "archive", dead_letters=tmp_path / "dead")
    replay = read_archive(tmp_path / "archive", then=source)
    assert results_of(replay, dead_letters=tmp_path / "dead") == expected
    only_times = read_from(topic, "earliest", timestamp="at")
    assert only_times == [{"id": 0, "name": "Ann", "at": first}, {"at": third}]
