"""Sources for live feeds of posts: Bluesky, Mastodon, RSS, Wikimedia, Kafka, HTTP and replays."""

from typing import TYPE_CHECKING

from rainband.core.lazy import lazy_exports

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
    # Feeds need asyncio, which is slow to import, and a run on files does not.
    _NAMES_BY_MODULE = {
        "bluesky": "read_bluesky",
        "edit": "Edit",
        "kafka": "read_kafka_posts",
        "listener": "read_http_posts",
        "mastodon": "read_mastodon",
        "messages": "record_row",
        "replay": "replay_posts",
        "rss": "read_rss",
        "specs": "is_feed read_feeds",
        "spout": "FeedSpout",
        "wikimedia": "read_wikimedia read_wikipedia_edits",
    }
    __getattr__ = lazy_exports(__name__, _NAMES_BY_MODULE)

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
