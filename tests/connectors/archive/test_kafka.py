"""Archives of a real Kafka's topics."""

import json
import os
import threading
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer, TopicPartition

from rainband.connectors import Reading, read_archive, read_kafka
from rainband.core.errors import RainbandError, UsageError
from tests.brokers import unique_name
from tests.connectors.archive.support import (
    archive,
    by_the_manual,
    count_in,
    in_sql,
    replayed,
    results_of,
    started,
)
from tests.connectors.contract import numbered
from tests.connectors.test_kafka import Topic, results
from tests.engines.support import wait_until


def drop_all(topic):
    ends = [TopicPartition(topic.name, n, -1) for n in range(topic.partitions)]
    results(topic.admin.delete_records(ends))


def once(topic, **options):
    return read_kafka(topic.brokers, topic.name, follow=False, **options)


def in_order(texts):
    return sorted(texts, key=lambda text: int(text[4:]))


@pytest.mark.servers
def test_whole_messages_are_kept_and_can_be_decoded_in_another_way(tmp_path):
    topic, path = Topic(partitions=2), tmp_path / "archive"
    headers = [("a", b"\xff"), ("a", None)]
    values = [b'{"n": 1}', b"{oops", b"\xff\x00", b"", None, b' {"n":  1.50} ']
    topic.send({"value": value, "key": value, "headers": headers} for value in values)
    topic.send([{"value": b"2"}])
    messages = topic.everything()
    assert archive(once(topic), path, dead_letters=tmp_path / "first").dead_letters == 3
    drop_all(topic)
    assert replayed(path) == messages
    assert in_sql(path, "value, bytes")[1:3] == [("{oops", None), (None, b"\xff\x00")]
    with pytest.raises(UsageError, match=f"no messages from mistyped, only from {topic.name}"):
        replayed(path, then=read_kafka(topic.brokers, "mistyped"))
    assert sum(row[-1] for row in by_the_manual(path)) == 3
    kept = results_of(read_archive(path, then=once(topic, decode="bytes")))
    assert kept == [value for value in (*values, b"2") if value is not None]
    decoded = results_of(read_archive(path, then=once(topic)), dead_letters=tmp_path / "again")
    assert decoded == [{"n": 1}, {"n": 1.5}, 2]
    assert len((tmp_path / "again").read_text().splitlines()) == 3


@pytest.mark.servers
def test_a_new_state_adds_only_what_is_new_and_a_gap_is_refused(tmp_path):
    topic = Topic(partitions=3)
    for begin in (0, 10):
        topic.add(numbered(begin, begin + 10))
        archive(once(topic), tmp_path)
    topic.add(numbered(20, 30))
    drop_all(topic)
    topic.add(numbered(30, 40))
    with pytest.raises(RainbandError, match="would be missing"):
        archive(once(topic), tmp_path)
    with pytest.raises(RainbandError, match="before they were read"):
        results_of(read_archive(tmp_path, then=once(topic)))
    archive(read_archive(tmp_path, then=once(topic, if_lost="skip")), tmp_path)
    texts = [json.loads(value) for (value,) in in_sql(tmp_path, "value")]
    assert texts == numbered(0, 20) + numbered(30, 40)
    topic.delete()
    topic.create()
    with pytest.raises(RainbandError, match="another of the same name"):
        archive(once(topic), tmp_path)


@pytest.mark.servers
def test_what_kafka_drops_after_the_hand_over_comes_from_the_archive(tmp_path):
    topic, path, state = Topic(partitions=3), tmp_path / "archive", tmp_path / "state"
    for begin in (0, 10):
        topic.add(numbered(begin, begin + 10))
        archive(once(topic), path)
    topic.add(numbered(20, 25))
    assert results_of(read_archive(path, then=once(topic)), state=state) == numbered(0, 25)
    for begin, end in (25, 30), (30, 40):
        topic.add(numbered(begin, end))
        archive(once(topic), path)
    drop_all(topic)
    topic.add(numbered(40, 45))
    assert results_of(read_archive(path, then=once(topic)), state=state) == numbered(25, 45)

    topic.add(numbered(45, 50))
    drop_all(topic)
    topic.add(numbered(50, 55))
    archive(once(topic), later := tmp_path / "begun-later")
    with pytest.raises(RainbandError, match="before they were read"):
        results_of(read_archive(later, then=once(topic)), state=state)


@pytest.mark.servers
def test_windows_wait_until_the_first_messages_are_fetched():
    topic, reading = Topic(), Reading()
    topic.add(["a"])
    waits = []
    for chunk in once(topic).read(reading):
        waits.append((len(chunk.records), reading.is_behind))
    assert set(waits[: waits.index((1, False))]) == {(0, True)}


@contextmanager
def trickling(topic, texts):
    """Keep sending new texts to the topic, and append them to `texts`."""

    def send():
        producer = Producer(topic.client_config)
        while not stopped.wait(0.03):
            topic.add(new := numbered(len(texts), len(texts) + 3), producer)
            texts.extend(new)

    stopped = threading.Event()
    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def output_of(folder):
    file = folder / "output.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


@pytest.mark.parametrize(
    "place",
    [
        pytest.param("local", marks=pytest.mark.servers),
        pytest.param("hdfs", marks=pytest.mark.hadoop),
    ],
)
def test_a_second_job_replays_through_kills_and_takes_over_from_the_first(tmp_path, place):
    root = tmp_path if place == "local" else os.environ["RAINBAND_HDFS"]
    topic, texts, path = Topic(partitions=3), numbered(0, 3000), f"{root}/{unique_name()}"
    (old := tmp_path / "old").mkdir()
    (new := tmp_path / "new").mkdir()

    def job(folder, *options, **more):
        return started(
            "topic.py", folder, "--state=state", *options, TOPIC=topic.name, ARCHIVE=path, **more
        )

    def await_output(folder, min_rows):
        wait_until(lambda: len(output_of(folder)) >= min_rows, f"{min_rows} rows")

    topic.add(texts)
    with job(old) as first:
        wait_until(lambda: count_in(path) == 3000, "the archive")
        drop_all(topic)
        with trickling(topic, texts):
            slow = "-o", "rainband.batch.size=50"
            with job(new, *slow, PAUSE_SECS=0.02):
                await_output(new, 500)
            assert len(output_of(new)) < 3000
            with job(new, *slow, PAUSE_SECS=0.02):
                await_output(new, count_in(path))  # About where it hands over.
            with job(new, "--workers=2") as second:
                await_output(new, len(texts) + 50)
                await_output(new, len(texts) + 50)
                assert first.poll() is second.poll() is None
                first.kill()
                await_output(new, len(texts) + 50)
    with job(new):
        await_output(new, len(texts))
        wait_until(lambda: count_in(path) >= len(texts), "the archive")
    messages = replayed(path)
    assert in_order(output_of(new)) == in_order(json.loads(m.value) for m in messages) == texts
    for partition in range(3):
        offsets = [message.offset for message in messages if message.partition == partition]
        assert offsets == list(range(len(offsets)))
    assert output_of(new)[:3000] == output_of(old)[:3000]


@pytest.mark.servers
def test_the_messages_of_deleted_posts_are_erased_and_no_others(tmp_path):
    def jetstream(operation, **fields):
        commit = {"operation": operation, "collection": "app.bsky.feed.post", "rkey": "k", **fields}
        return {"did": "did:plc:a", "time_us": 1, "kind": "commit", "commit": commit}

    deleted = [
        {"id": 1, "text": "secret", "language": "x" * 501},  # A feed would refuse it.
        {"id": 2, "text": "secret", "author": "Zoë"},
        jetstream("create", record={"text": "secret"}),
    ]
    others = [
        {"id": 1, "description": "an order"},
        {"id": 11, "text": "kept"},
        {"id": 11, "price": 5, "deleted": True},
    ]
    notices = [{"id": 1, "deleted": True}, {"author": "Zoë", "deleted": True}, jetstream("delete")]
    topic, path = Topic(partitions=1), tmp_path / "archive"
    delayed = {"id": 3, "text": "secret", "author": "Zoë", "time": "2020-01-01T00:00:00Z"}
    back = {"id": 4, "text": "back", "author": "Zoë", "time": "2090-01-01T00:00:00Z"}
    for records in (deleted + others, notices, [deleted[0], delayed, back]):
        values = [json.dumps(record).encode() for record in records]
        topic.send({"value": value, "key": value, "headers": [("a", value)]} for value in values)
        archive(once(topic), path)
    assert "secret" not in repr(in_sql(path, "*"))
    assert results_of(read_archive(path, then=once(topic))) == [*others, *notices, back]
