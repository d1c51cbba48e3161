"""Sends made-up impressions to the Kafka topic, and creates the topic if it is missing."""

import argparse
import json
import random
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from examples.ads.settings import KAFKA, ROBOT, TOPIC

CLICK_RATES = {"spring": 0.05, "summer": 0.15, "autumn": 0.3, "winter": 0.6}


def impressions(count: int, seed: int) -> Iterator[dict[str, Any]]:
    chance = random.Random(seed)
    for _ in range(count):
        campaign, is_robot = chance.choice(list(CLICK_RATES)), chance.random() < 0.1
        yield {
            "cookie": f"{ROBOT if is_robot else 'person-'}{chance.randrange(5000)}",
            "campaign": campaign,
            "product": chance.choice(["tea", "boots", "kites"]),
            "click": is_robot or chance.random() < CLICK_RATES[campaign],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    admin = AdminClient({"bootstrap.servers": KAFKA})
    if TOPIC not in admin.list_topics(timeout=10).topics:
        admin.create_topics([NewTopic(TOPIC, 3)])[TOPIC].result()
    producer = Producer({"bootstrap.servers": KAFKA, "queue.buffering.max.messages": 0})
    for impression in impressions(options.count, options.seed):
        producer.produce(TOPIC, json.dumps(impression), key=impression["cookie"])
    if unsent := producer.flush(60):
        raise SystemExit(f"Kafka did not take {unsent} of the impressions.")


if __name__ == "__main__":
    main()
