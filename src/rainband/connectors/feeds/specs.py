"""Feeds as a command line names them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from rainband.connectors.kafka.urls import brokers_and_topic
from rainband.core.errors import UsageError

if TYPE_CHECKING:
    from rainband.connectors.feeds.feed import Feed
    from rainband.connectors.feeds.replay import Files
    from rainband.connectors.posts.formats import ReadOptions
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
    """Whether this is meant as a feed, even if wrongly. A file of that name is `./bluesky`."""
    return bool(_SPEC.match(text))


def resembles_feed(text: str) -> bool:
    """Whether a name that is no file is likely a feed, misspelt or without its kind."""
    return bool(_BARE_ADDRESS.match(text) or get_close_matches(text, _KINDS, cutoff=0.8))


def read_feeds(
    specs: Sequence[str],
    *,
    languages: Iterable[str] = (),
    replay: "tuple[Files, ReadOptions, float] | None" = None,
    kafka_config: Mapping[str, Any] | None = None,
) -> "Source[Event]":
    """Any number of feeds as one source. A later run may add, drop or reorder them.

    Args:
        specs: Such as "bluesky", "mastodon:HOST", "wikimedia", "rss:URL", "kafka://HOST:PORT/TOPIC"
            or "listen:PORT".
        languages: Codes such as "en". Posts that declare only others are dropped.
        replay: Files to play as well, how to read them, and the speed.
        kafka_config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    from rainband.connectors.feeds.replay import Replay
    from rainband.connectors.feeds.source import Feeds

    feeds = [_feed(spec, kafka_config) for spec in dict.fromkeys(specs)]
    return Feeds([*feeds, Replay(*replay)] if replay else feeds, languages)


def _feed(spec: str, kafka_config: Mapping[str, Any] | None) -> "Feed":
    from rainband.connectors.feeds.bluesky import Bluesky
    from rainband.connectors.feeds.kafka import KafkaPosts
    from rainband.connectors.feeds.listening import USUAL_HOST, USUAL_PORT, Listening
    from rainband.connectors.feeds.mastodon import Mastodon
    from rainband.connectors.feeds.rss import Rss
    from rainband.connectors.feeds.wikimedia import Wikimedia

    kind, _, address = spec.partition(":")
    match kind:
        case "bluesky":
            return Bluesky(address) if address else Bluesky()
        case "mastodon":
            return Mastodon(address)
        case "wikimedia":
            return Wikimedia(address) if address else Wikimedia()
        case "rss" | "http" | "https":
            return Rss(spec.removeprefix("rss:"))
        case "kafka":
            return KafkaPosts(*brokers_and_topic(spec), "earliest", kafka_config)
        case "listen":
            if not (found := _LISTEN.fullmatch(address or str(USUAL_PORT))):
                raise UsageError("Write where to listen as listen:PORT or listen:HOST:PORT.")
            return Listening((found["host"] or USUAL_HOST).strip("[]"), int(found["port"]))
    raise UsageError(f"There is no feed {kind!r}: use {FORMS}.")
