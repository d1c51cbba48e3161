"""Fetches a Kafka topic's values with the bare client, and prints their number and total size.

BROKERS=HOST:PORT TOPIC=bids python -m benchmarks.nexmark.with_consumer
"""

import os

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

_BATCH_MESSAGES = 10_000
_SETTINGS = {
    "group.id": "bare",
    "enable.auto.commit": False,
    # By default the client rests for a second whenever its queue is full.
    "fetch.queue.backoff.ms": 10,
    # Closing waits for the last fetch, which finds nothing.
    "fetch.wait.max.ms": 100,
}


def main(brokers: str, topic: str) -> None:
    consumer = Consumer({"bootstrap.servers": brokers, **_SETTINGS})
    numbers = consumer.list_topics(topic).topics[topic].partitions
    partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers]
    total = sum(consumer.get_watermark_offsets(each)[1] for each in partitions)
    consumer.assign(partitions)
    count = size = 0
    while count < total:
        messages = consumer.consume(min(_BATCH_MESSAGES, total - count), timeout=1)
        count += len(messages)
        size += sum([len(message.value() or b"") for message in messages])
    consumer.close()
    print(count, size)


if __name__ == "__main__":
    main(os.environ["BROKERS"], os.environ["TOPIC"])
