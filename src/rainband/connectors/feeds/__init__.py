"""Live feeds of posts."""

from rainband.connectors.feeds.bluesky import read_bluesky
from rainband.connectors.feeds.edit import Edit
from rainband.connectors.feeds.kafka import read_kafka_posts
from rainband.connectors.feeds.listening import read_http_posts
from rainband.connectors.feeds.mastodon import read_mastodon
from rainband.connectors.feeds.recording import record_row
from rainband.connectors.feeds.replay import replay_posts
from rainband.connectors.feeds.rss import read_rss
from rainband.connectors.feeds.specs import is_feed, read_feeds
from rainband.connectors.feeds.spout import FeedSpout
from rainband.connectors.feeds.wikimedia import read_wikimedia, read_wikipedia_edits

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
