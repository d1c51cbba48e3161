"""Puts the lines of a file in a temporary Kafka topic."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

_PARTITIONS = 4
_FLUSH_MESSAGES = 50_000
"""Half of what the producer's queue holds."""


class Topic(NamedTuple):
    name: str
    messages: int
    size: int


@contextmanager
def topic_of(brokers: str, lines: Path) -> Iterator[Topic]:
    admin, name = AdminClient({"bootstrap.servers": brokers}), f"bids-{secrets.token_hex(4)}"
    admin.create_topics([NewTopic(name, _PARTITIONS)])[name].result()
    try:
        yield _fill(brokers, name, lines)
    finally:
        admin.delete_topics([name])[name].result()


def _fill(brokers: str, name: str, lines: Path) -> Topic:
    # One request at a time keeps the order if a new partition's first one must be repeated.
    producer = Producer({"bootstrap.servers": brokers, "max.in.flight": 1, "linger.ms": 50})
    producer.list_topics(name)
    count = size = 0
    with lines.open("rb") as file:
        for count, line in enumerate(file, 1):
            producer.produce(name, value := line.rstrip(), partition=count % _PARTITIONS)
            size += len(value)
            if not count % _FLUSH_MESSAGES:
                producer.flush()
    producer.flush()
    return Topic(name, count, size)
