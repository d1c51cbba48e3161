import json
from datetime import UTC, datetime

import pytest

from rainband.connectors import read_kafka
from rainband.connectors.feeds import read_feeds, read_kafka_posts
from rainband.connectors.posts import Deletion, Post
from rainband.core.errors import UsageError
from tests.brokers import free_port
from tests.connectors.feeds.harness import Follower, numbered
from tests.connectors.test_kafka import Topic

pytestmark = pytest.mark.servers


def posts(begin, end):
    return [{"id": text, "text": text} for text in numbered(begin, end)]


def read_through(topic, text, position=None):
    with Follower(read_feeds([f"kafka://{topic.brokers}/{topic.name}"]), position) as feed:
        feed.through(text)
    return feed


def test_messages_become_events_and_bad_ones_are_skipped():
    topic, noon = Topic(), datetime(2026, 5, 28, 12, tzinfo=UTC)
    values = [{"text": "bare"}, {"id": 1, "text": "retracted", "deleted": True}]
    values += [{"text": "nein", "lang": "de"}, {}, 5, {"id": "x" * 2001, "text": "long"}]
    messages = [*map(json.dumps, values), "{", None, '{"text": "end"}']
    topic.send({"value": each, "timestamp": int(noon.timestamp() * 1000)} for each in messages)
    with Follower(read_kafka_posts(topic.brokers, topic.name, languages=["en"])) as feed:
        feed.through("end")
    name = f"kafka:{topic.name}"
    assert feed.events[:-1] == [
        Post(f"{name}/0/0/0", "bare", noon, None, name),
        Deletion("1", noon),
    ]
    assert feed.source.metrics()["bad records"] == 4


def test_a_later_run_goes_on_and_drops_what_a_producer_sent_again():
    topic = Topic(partitions=3)
    topic.add(posts(0, 30))
    position = read_through(topic, "post 29").position
    topic.add(posts(25, 60))
    feed = read_through(topic, "post 59", position)
    assert feed.texts == numbered(30, 60)
    assert feed.lag == {"behind_secs": 0, "behind_records": 0, "state": "live", "gaps": 0}


def test_a_post_that_follows_its_authors_deletion_is_dropped():
    topic, late = Topic(partitions=1), {"author": "al", "time": "2020-01-01T00:00Z"}
    topic.add([{"deleted": True, **late}, {"text": "secret", **late}, {"text": "end"}])
    assert read_through(topic, "end").texts == ["end"]


def test_messages_that_expired_unread_are_a_gap():
    topic = Topic()
    topic.add(posts(0, 5))
    position = read_through(topic, "post 4").position
    topic.add(posts(5, 10))
    topic.expire(before=8)
    feed = read_through(topic, "post 9", position)
    assert (feed.texts, feed.lag["gaps"]) == (numbered(8, 10), 1)


def test_a_plain_source_reports_its_lag():
    topic = Topic(partitions=2)
    topic.add(range(100))
    with Follower(read_kafka(topic.brokers, topic.name)) as feed:
        feed.reading.length = 10
        feed.until(lambda: feed.events)
        assert feed.lag["behind_records"] == 100 - len(feed.events) > 0
        assert feed.lag["state"] == "catching up"
        feed.until(lambda: len(feed.events) == 100)
        assert feed.lag == {"behind_secs": 0, "behind_records": 0, "state": "live", "gaps": 0}


def test_a_wrong_address_is_one_sentence():
    source = read_kafka_posts(f"127.0.0.1:{free_port()}", "posts")
    with pytest.raises(UsageError, match="Check the address"), Follower(source) as feed:
        feed.through("never")
