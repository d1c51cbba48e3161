"""Parses feed specs: the names of feeds on the command line, such as "rss:URL"."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from rainband.connectors.kafka.client import brokers_and_topic
from rainband.core.errors import UsageError

if TYPE_CHECKING:
    from rainband.connectors.feeds.feed import Feed
    from rainband.connectors.feeds.replay import ReplayFiles
    from rainband.connectors.posts.detection import ReadOptions
    from rainband.connectors.posts.post import Event
    from rainband.flow.source import Source

FORMS = (
    "bluesky, bluesky:URL, mastodon:HOST, wikimedia, rss:URL, kafka://HOST:PORT/TOPIC "
    "or listen:PORT"
)

_KINDS = ("bluesky", "mastodon", "wikimedia", "rss", "listen")
_SPEC = re.compile(rf"({'|'.join(_KINDS)})(:|\Z)|(https?|kafka)://")
_BARE_ADDRESS = re.compile(r"wss?://|[\w.-]+:\d+/|[\w.-]+/.*\?\w+=")
_LISTEN = re.compile(r"((?P<host>[\w.-]+|\[[\da-fA-F:]+\]):)?(?P<port>\d{1,5})", re.ASCII)


def is_feed(text: str) -> bool:
    """Return whether the text is meant as a feed, even if invalid. For a file, use `./bluesky`."""
    return bool(_SPEC.match(text))


def resembles_feed(text: str) -> bool:
    """Return whether a name that matches no file is probably a misspelt or unprefixed feed."""
    return bool(_BARE_ADDRESS.match(text) or get_close_matches(text, _KINDS, cutoff=0.8))


def read_feeds(
    specs: Sequence[str],
    *,
    languages: Iterable[str] = (),
    replay: "tuple[ReplayFiles, ReadOptions, float] | None" = None,
    kafka_config: Mapping[str, Any] | None = None,
) -> "Source[Event]":
    """Read several feeds as one source. A later run may add, drop or reorder them.

    Args:
        specs: Such as "bluesky", "mastodon:HOST", "wikimedia", "rss:URL", "kafka://HOST:PORT/TOPIC"
            or "listen:PORT".
        languages: Codes such as "en". Posts that declare only others are dropped.
        replay: Files to replay as well, their options, and the speed.
        kafka_config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    from rainband.connectors.feeds.replay import ReplayFeed
    from rainband.connectors.feeds.source import FeedSource

    feeds = [_make_feed(spec, kafka_config) for spec in dict.fromkeys(specs)]
    return FeedSource([*feeds, ReplayFeed(*replay)] if replay else feeds, languages)


def _make_feed(spec: str, kafka_config: Mapping[str, Any] | None) -> "Feed":
    from rainband.connectors.feeds.bluesky import BlueskyFeed
    from rainband.connectors.feeds.kafka import KafkaFeed
    from rainband.connectors.feeds.listener import DEFAULT_HOST, DEFAULT_PORT, ListenerFeed
    from rainband.connectors.feeds.mastodon import MastodonFeed
    from rainband.connectors.feeds.rss import RssFeed
    from rainband.connectors.feeds.wikimedia import WikimediaFeed

    kind, _, address = spec.partition(":")
    match kind:
        case "bluesky":
            return BlueskyFeed(address) if address else BlueskyFeed()
        case "mastodon":
            return MastodonFeed(address)
        case "wikimedia":
            return WikimediaFeed(address) if address else WikimediaFeed()
        case "rss" | "http" | "https":
            return RssFeed(spec.removeprefix("rss:"))
        case "kafka":
            return KafkaFeed(*brokers_and_topic(spec), "earliest", kafka_config)
        case "listen":
            if not (found := _LISTEN.fullmatch(address or str(DEFAULT_PORT))):
                raise UsageError("Write where to listen as listen:PORT or listen:HOST:PORT.")
            return ListenerFeed((found["host"] or DEFAULT_HOST).strip("[]"), int(found["port"]))
    raise UsageError(f"There is no feed {kind!r}: use {FORMS}.")
