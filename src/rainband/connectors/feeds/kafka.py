"""A feed of the posts in a Kafka topic, as JSON messages."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from rainband.connectors.brokers import Start
from rainband.connectors.feeds.context import MAX_PUT_EVENTS, FeedContext, dedup_keys
from rainband.connectors.feeds.feed import BlockingFeed, wait_for_capacity
from rainband.connectors.feeds.messages import MessageParser, decode_message, with_defaults
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.kafka import KafkaMessage, KafkaSource
from rainband.connectors.posts.post import Event
from rainband.flow.source import Reading, Source


def read_kafka_posts(
    brokers: str,
    topic: str,
    *,
    languages: Iterable[str] = (),
    start: Start = "earliest",
    config: Mapping[str, Any] | None = None,
) -> Source[Event]:
    """Read posts and deletions. A message may have any form that a line of a JSON file may.

    Args:
        brokers: HOST:PORT, with commas between several.
        languages: Codes such as "en". Posts that declare another are dropped.
        start: Where to begin if the state has no position.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    return FeedSource([KafkaFeed(brokers, topic, start, config)], languages)


class KafkaFeed(BlockingFeed):
    """The cursor is a position of `KafkaSource`."""

    def __init__(
        self, brokers: str, topic: str, start: Start, config: Mapping[str, Any] | None
    ) -> None:
        self._source = KafkaSource[KafkaMessage](
            brokers, topic, decode="message", start=start, if_lost="skip", config=config
        )
        self.name = f"kafka:{topic}"
        self._parser = MessageParser(self.name)

    def check_for_cluster(self) -> None:
        self._source.check_for_cluster()

    def follow_blocking(self, context: FeedContext) -> None:
        with closing(self._source.read(Reading(context.cursor, MAX_PUT_EVENTS))) as chunks:
            for chunk in chunks:
                self._copy_lag(context)
                if chunk.position != context.cursor:
                    events = [
                        event for message in chunk.records for event in self._read(message, context)
                    ]
                    events = context.filter_deleted(context.filter_languages(events))
                    context.put(
                        context.deduplicate(events, dedup_keys(events), time.time()), chunk.position
                    )
                if not wait_for_capacity(context):
                    return

    def _read(self, message: KafkaMessage, context: FeedContext) -> list[Event]:
        if message.value is None:
            return []
        id_prefix = f"{self.name}/{message.partition}/{message.offset}"
        try:
            events = self._parser.events(decode_message(message.value))
            sent_at = datetime.fromtimestamp(message.time or time.time(), UTC)
        except (ValueError, OverflowError) as error:
            context.skip(f"at offset {message.offset} of partition {message.partition}, {error}")
            return []
        return [with_defaults(event, f"{id_prefix}/{n}", sent_at) for n, event in enumerate(events)]

    def _copy_lag(self, context: FeedContext) -> None:
        lag = self._source.metrics()["lag"][self.name]
        context.lag_secs, context.backlog = lag["behind_secs"], lag["behind_records"]
        context.stats.gaps = lag["gaps"]
        if lag["state"] == "reconnecting":
            context.disconnected()
        else:
            context.connected()
