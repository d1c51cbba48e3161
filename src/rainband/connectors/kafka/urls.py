"""Kafka's topics, as a command line names them."""

import re

from rainband.core.errors import UsageError

SCHEME = "kafka://"


def is_topic(name: str) -> bool:
    return name.startswith(SCHEME)


def brokers_and_topic(url: str) -> tuple[str, str]:
    brokers, _, topic = url.removeprefix(SCHEME).partition("/")
    if not (brokers and re.fullmatch(r"[\w.-]+", topic, re.ASCII)) or "@" in brokers:
        raise UsageError("Name a topic as kafka://HOST:PORT/TOPIC. Logins go in --kafka-option.")
    return brokers, topic
