"""A Kafka topic whose messages are posts, as JSON."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from rainband.connectors.brokers import Start
from rainband.connectors.feeds.blocking import BlockingFeed, wait_for_room
from rainband.connectors.feeds.records import Records, completed, decode_json
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.tap import BATCH_EVENTS, Tap, keys_of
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
    """Posts and deletions, each a message in any form that a line of a JSON file may have.

    Args:
        brokers: HOST:PORT, with commas between several.
        languages: Codes such as "en". Posts that declare another are dropped.
        start: Where to begin if the state has no position.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    return Feeds([KafkaPosts(brokers, topic, start, config)], languages)


class KafkaPosts(BlockingFeed):
    """The cursor is a position of `KafkaSource`."""

    def __init__(
        self, brokers: str, topic: str, start: Start, config: Mapping[str, Any] | None
    ) -> None:
        self._source = KafkaSource[KafkaMessage](
            brokers, topic, decode="message", start=start, if_lost="skip", config=config
        )
        self.name = f"kafka:{topic}"
        self._records = Records(self.name)

    def check_for_cluster(self) -> None:
        self._source.check_for_cluster()

    def pump(self, tap: Tap) -> None:
        with closing(self._source.read(Reading(tap.cursor, BATCH_EVENTS))) as chunks:
            for chunk in chunks:
                self._pass_on_lag(tap)
                if chunk.position != tap.cursor:
                    events = [event for each in chunk.records for event in self._read(each, tap)]
                    events = tap.wanted(events)
                    tap.put(tap.fresh(events, keys_of(events), time.time()), chunk.position)
                if not wait_for_room(tap):
                    return

    def _read(self, message: KafkaMessage, tap: Tap) -> list[Event]:
        if message.value is None:
            return []
        place = f"{self.name}/{message.partition}/{message.offset}"
        try:
            events = self._records.events(decode_json(message.value))
            sent_at = datetime.fromtimestamp(message.time or time.time(), UTC)
        except (ValueError, OverflowError) as error:
            tap.skip(f"at offset {message.offset} of partition {message.partition}, {error}")
            return []
        return [completed(each, f"{place}/{n}", sent_at) for n, each in enumerate(events)]

    def _pass_on_lag(self, tap: Tap) -> None:
        lag = self._source.metrics()["lag"][self.name]
        tap.late_secs, tap.unread = lag["behind_secs"], lag["behind_records"]
        tap.tally.gaps = lag["gaps"]
        if lag["state"] == "reconnecting":
            tap.disconnected()
        else:
            tap.connected()
