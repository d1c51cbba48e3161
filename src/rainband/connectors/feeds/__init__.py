"""Sources for live feeds of posts: Bluesky, Mastodon, RSS, Wikimedia, Kafka, HTTP and replays."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rainband.connectors.feeds.bluesky import read_bluesky
    from rainband.connectors.feeds.edit import Edit
    from rainband.connectors.feeds.kafka import read_kafka_posts
    from rainband.connectors.feeds.listener import read_http_posts
    from rainband.connectors.feeds.mastodon import read_mastodon
    from rainband.connectors.feeds.messages import record_row
    from rainband.connectors.feeds.replay import replay_posts
    from rainband.connectors.feeds.rss import read_rss
    from rainband.connectors.feeds.specs import is_feed, read_feeds
    from rainband.connectors.feeds.spout import FeedSpout
    from rainband.connectors.feeds.wikimedia import read_wikimedia, read_wikipedia_edits
else:
    _MODULES = {
        "Edit": "edit",
        "FeedSpout": "spout",
        "is_feed": "specs",
        "read_bluesky": "bluesky",
        "read_feeds": "specs",
        "read_http_posts": "listener",
        "read_kafka_posts": "kafka",
        "read_mastodon": "mastodon",
        "read_rss": "rss",
        "read_wikimedia": "wikimedia",
        "read_wikipedia_edits": "wikimedia",
        "record_row": "messages",
        "replay_posts": "replay",
    }

    def __getattr__(name):
        """Import lazily: feeds need asyncio, which is slow to import, and file runs do not."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "Edit",
    "FeedSpout",
    "is_feed",
    "read_bluesky",
    "read_feeds",
    "read_http_posts",
    "read_kafka_posts",
    "read_mastodon",
    "read_rss",
    "read_wikimedia",
    "read_wikipedia_edits",
    "record_row",
    "replay_posts",
]
