"""With several workers, the tasks fetch a long backlog for themselves."""

import logging
import os
import re
import subprocess
import tracemalloc
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import polars as pl
import pytest
from confluent_kafka import Producer

from rainband.connectors import Reading, read_kafka
from rainband.connectors.kafka import merger
from rainband.core.errors import RainbandError
from rainband.flow.source import RangeUnavailableError
from tests.brokers import killed, wait_until
from tests.connectors.test_kafka import Topic
from tests.engines.support import RAINBAND

pytestmark = pytest.mark.servers

COUNT = 240_000
PROGRAM = """
import os, time
from pathlib import Path
from rainband import Flow, agg
from rainband.connectors import KafkaSource, write_parquet

class Watched(KafkaSource):
    def fetch(self, records):
        if not isinstance(records, list):
            Path(f"fetched-{{os.getpid()}}").touch()
            while Path("held").exists():
                time.sleep(0.01)
        return super().fetch(records)

flow = Flow("backlog")
rows = flow.read(Watched({brokers!r}, {topic!r}, follow=False), time="n", lateness=0)
rows.key_by("key").tumbling(1000).agg(rows=agg.count()).write(write_parquet("out.parquet"))
"""


@pytest.fixture(scope="module")
def topic():
    """Its partitions are uneven, and have tombstones, transactions' markers and aborted ones."""
    topic = Topic(partitions=4)
    producer = Producer(topic.client_config | {"transactional.id": topic.name})
    producer.init_transactions(60)
    for begin in range(0, COUNT, step := COUNT // 4):
        producer.begin_transaction()
        for n in range(begin, begin + step):
            value = b'{"n": %d, "key": %d}' % (n, n % 5)
            producer.produce(topic.name, value, b"1", partition=min(n % 7, 2))
        producer.produce(topic.name, None, b"1", partition=0)
        producer.commit_transaction(60)
        producer.begin_transaction()
        topic.send([{"value": b'{"n": 1, "key": 1}', "partition": 1}], producer)
        producer.abort_transaction(60)
    return topic


def assigning(source):
    return closing(source.read(Reading(length=30_000, may_assign=True, needs_order=False)))


@pytest.mark.parametrize("options", [{}, {"timestamp": "at"}])
def test_ranges_have_each_committed_message_once(topic, options):
    source = read_kafka(topic.brokers, topic.name, follow=False, **options)
    with assigning(source) as chunks:
        records = [chunk.records for chunk in chunks]
    assert sum(not isinstance(each, list) for each in records) > 3
    rows = [row for each in records for row in source.decode(source.fetch(each), None)]
    assert sorted(row["n"] for row in rows) == list(range(COUNT))


def test_a_range_that_was_deleted_is_unavailable():
    topic = Topic()
    for _ in range(2):
        topic.send({"value": b"1"} for _ in range(80_000))
    source = read_kafka(topic.brokers, topic.name, follow=False)
    with assigning(source) as chunks:
        offsets = next(each.records for each in chunks if not isinstance(each.records, list))
    topic.expire(before=160_000)
    with pytest.raises(RangeUnavailableError):
        source.fetch(offsets)


@pytest.mark.long
def test_ranges_notice_that_a_new_leader_has_reused_their_offsets():
    topic = Topic()
    log = Path(os.environ["RAINBAND_CLUSTER"], "kafka", f"{topic.name}-0", f"{0:020}.log")
    topic.send({"value": b"1"} for _ in range(50_000))
    size_bytes = log.stat().st_size
    for _ in range(3):
        topic.send({"value": b"1"} for _ in range(80_000))
    source = read_kafka(topic.brokers, topic.name, follow=False)
    with assigning(source) as chunks:
        ranges = (each for each in chunks if not isinstance(each.records, list))
        assigned = next(each for each in ranges if each.records.stop > 50_000)
        with killed("kafka"):
            os.truncate(log, size_bytes)
        topic.await_leaders()
        for _ in range(3):
            topic.send({"value": b"2"} for _ in range(80_000))
        with pytest.raises(RainbandError, match="has lost offsets 50000 to"):
            list(chunks)
    with pytest.raises(RangeUnavailableError):
        source.fetch(assigned.records)
    with pytest.raises(RainbandError, match="has lost offsets 50000 to"):
        list(source.read(Reading(assigned.position, 30_000, may_assign=True, needs_order=False)))


def test_a_partition_of_large_messages_keeps_to_its_share(monkeypatch):
    monkeypatch.setattr(merger, "_BUDGET_BYTES", 1 << 20)
    topic = Topic(partitions=8)
    topic.send({"value": bytes(100_000), "partition": n % 8} for n in range(160))
    source, count = read_kafka(topic.brokers, topic.name, follow=False, decode="bytes"), 0
    tracemalloc.start()
    try:
        for chunk in source.read(Reading(length=1)):
            count += len(chunk.records)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 160
    assert peak_bytes < 6_000_000


def test_the_client_decompresses_little_at_a_time():
    topic, random, responses = Topic(partitions=8), Random(1), []
    producer = Producer(topic.client_config | {"compression.type": "zstd", "batch.size": 100_000})
    topic.send(({"value": random.randbytes(10_000) + bytes(30_000)} for _ in range(1200)), producer)

    class Responses(logging.Handler):
        def emit(self, record):
            responses.extend(re.findall(r"FetchResponse \(v\d+, (\d+) bytes", record.getMessage()))

    (logger := logging.Logger("client")).addHandler(Responses())
    config = {"logger": logger, "log_level": 7, "debug": "protocol"}
    source = read_kafka(topic.brokers, topic.name, follow=False, decode="bytes", config=config)
    assert sum(len(chunk.records) for chunk in source.read(Reading(length=400))) == 1200
    assert max(map(int, responses)) < 4_400_000


def test_a_message_may_be_larger_than_a_fetch():
    topic = Topic(partitions=2, config={"max.message.bytes": str(8 << 20)})
    config, sizes = {"message.max.bytes": 8 << 20}, [1, 6 << 20, 2 << 20, 2, 3, 1 << 20]
    topic.send(({"value": bytes(size)} for size in sizes), Producer(topic.client_config | config))
    source = read_kafka(topic.brokers, topic.name, follow=False, decode="bytes", config=config)
    chunks = source.read(Reading(length=10))
    assert [len(value) for chunk in chunks for value in chunk.records] == sizes


@pytest.mark.parametrize("fault", ["kill", pytest.param("outage", marks=pytest.mark.long)])
def test_a_fault_while_tasks_fetch_changes_no_row(topic, tmp_path, fault):
    (tmp_path / "flow.py").write_text(PROGRAM.format(brokers=topic.brokers, topic=topic.name))
    (held := tmp_path / "held").touch()
    command = [*RAINBAND, "run", "flow.py", "--workers=2", "--state=state"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        try:
            wait_until(lambda: any(tmp_path.glob("fetched-*")))
            if fault == "kill":
                os.kill(int(next(tmp_path.glob("fetched-*")).name.partition("-")[2]), 9)
                held.unlink()
            else:
                with killed("kafka"):
                    held.unlink()
                    assert "returns to its last checkpoint" in job.stderr.readline()
            assert job.wait(120) == 0, job.stderr.read()
        finally:
            job.kill()
    rows = pl.read_parquet(tmp_path / "out.parquet").select(
        "key", pl.col("start").dt.epoch("s"), "rows"
    )
    expected = Counter((n % 5, n - n % 1000) for n in range(COUNT))
    assert sorted(rows.rows()) == sorted((*window, count) for window, count in expected.items())
