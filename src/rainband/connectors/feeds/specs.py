"""Feeds as a command line names them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rainband.connectors.feeds.bluesky import Bluesky
from rainband.connectors.feeds.feed import Feed
from rainband.connectors.feeds.replay import Files, Replay
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.wikimedia import Wikimedia
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.post import Event
from rainband.core.errors import UsageError
from rainband.flow.source import Source

_SPEC = re.compile(r"(bluesky|mastodon|wikimedia|rss|listen)(:|\Z)|(https?|kafka)://")


def is_feed(text: str) -> bool:
    """Whether this is meant as a feed, even if wrongly. A file of that name is `./bluesky`."""
    return bool(_SPEC.match(text))


def read_feeds(
    specs: Sequence[str],
    *,
    languages: Iterable[str] = (),
    replay: tuple[Files, ReadOptions, float] | None = None,
    kafka_config: Mapping[str, Any] | None = None,
) -> Source[Event]:
    """Any number of feeds as one source. A later run may add, drop or reorder them.

    Args:
        specs: Such as "bluesky", "mastodon:HOST", "wikimedia", "rss:URL", "kafka://HOST:PORT/TOPIC"
            or "listen:PORT".
        languages: Codes such as "en". Posts that declare only others are dropped.
        replay: Files to play as well, how to read them, and the speed.
        kafka_config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    feeds = [_feed(spec) for spec in dict.fromkeys(specs)]
    return Feeds([*feeds, Replay(*replay)] if replay else feeds, languages)


def _feed(spec: str) -> Feed:
    kind, _, address = spec.partition(":")
    match kind:
        case "bluesky":
            return Bluesky(address) if address else Bluesky()
        case "wikimedia":
            return Wikimedia(address) if address else Wikimedia()
    raise UsageError(f"There is no feed {kind!r}.")
