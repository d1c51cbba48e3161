import subprocess
import sys

import pytest

from rainband.connectors import Reading
from rainband.connectors.feeds import is_feed, read_feeds
from rainband.core.errors import UsageError
from servers.feeds import EventStreams, Jetstream, Website
from servers.feeds.jetstream import post
from servers.feeds.website import PATH, item, rss
from servers.feeds.wikimedia import change
from tests.brokers import wait_until
from tests.connectors.feeds.harness import Follower


@pytest.mark.parametrize(
    ("spec", "can_rewind", "acknowledges"),
    [
        ("bluesky", True, False),
        ("bluesky:wss://example.org/subscribe", True, False),
        ("mastodon:example.org", False, False),
        ("mastodon:https://example.org/api/v1/streaming/public/local", False, False),
        ("wikimedia", True, False),
        ("rss:https://example.org/feed", True, False),
        ("http://example.org/feed?a=b", True, False),
        ("kafka://one:9092,two:9092/posts", True, False),
        ("listen", False, True),
        ("listen:9000", False, True),
        ("listen:[::1]:9000", False, True),
    ],
)
def test_a_spec_makes_a_source_and_opens_nothing(spec, can_rewind, acknowledges):
    source = read_feeds([spec])
    assert is_feed(spec)
    assert source.is_endless
    assert (source.can_rewind, source.acknowledges) == (can_rewind, acknowledges)


@pytest.mark.parametrize("name", ["bluesky.jsonl", "./bluesky", "listeners.csv", "-", "rss/*.xml"])
def test_a_file_is_not_a_feed(name):
    assert not is_feed(name)


@pytest.mark.parametrize(
    "specs",
    [
        "bluesky:https://example.org",
        "bluesky bluesky:wss://example.org",
        "mastodon",
        "mastodon:http://example.org",
        "mastodon:example.org/@ann",
        "rss",
        "rss:feed.xml",
        "https://ann:xyzzy@example.org/feed",
        "https://example.org:port/",
        "https://a..b/",
        "kafka://host:9092",
        "listen:host",
        "listen:70000",
        "twitter",
    ],
)
def test_a_wrong_spec_is_refused_at_once(specs):
    with pytest.raises(UsageError) as caught:
        read_feeds(specs.split())
    assert "xyzzy" not in str(caught.value)


def test_a_language_must_be_a_code():
    with pytest.raises(UsageError, match="such as en"):
        read_feeds([], languages=["english"])


def test_with_no_feeds_the_source_is_bounded_and_moves_no_position():
    source = read_feeds([])
    assert not source.is_endless
    assert list(source.read(Reading({"bluesky": "kept"}))) == []


def test_later_runs_may_add_drop_and_reorder_feeds():
    def run(position, specs, *expected):
        with Follower(read_feeds(specs), position) as feed:
            feed.until(lambda: set(expected) <= set(feed.texts))
        assert sorted(feed.texts) == list(expected)
        return feed

    with Jetstream() as bluesky, EventStreams() as wiki, Website() as site:
        sky, changes = f"{bluesky.spec}?cursor=1", f"{wiki.spec}?since=1"
        bluesky.publish([post("b1")])
        wiki.publish([change("w1")])
        site.publish(rss([item("r1")]))
        feed = run(None, [sky, changes], "b1", "w1")
        bluesky.publish([post("b2")])
        wiki.publish([change("w2")])
        feed = run(feed.position, [site.url, changes], "r1", "w2")
        site.publish(rss([item("r2"), item("r1")]))
        feed = run(feed.position, [sky, site.spec], "b2", "r2")
    names = {"bluesky", f"rss:{site.host}{PATH}"}
    assert {post.feed for post in feed.events} == feed.source.metrics()["lag"].keys() == names


def test_a_backlog_comes_in_chunks_of_up_to_a_record_batch():
    with Jetstream() as server, Follower(read_feeds([server.spec])) as feed:
        server.wait_for_connection()
        server.publish([post("again", "same")] * 9 + [post(str(n)) for n in range(10_000)])
        server.publish([post("again", "same")])
        wait_until(lambda: feed.source.metrics()["repeats"] == 9)
        lengths = [next(feed.chunks).length for _ in range(2)]
    assert all(3072 < length <= 4096 for length in lengths)


def test_importing_feeds_loads_no_network_library():
    heavy = {"httpx", "websockets", "starlette", "uvicorn", "feedparser", "confluent_kafka"}
    code = f"import sys, rainband.connectors.feeds; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("spec", ["rss:http://localhost/feed", "bluesky:ws://localhost/subscribe"])
def test_a_name_lookup_that_hangs_does_not_keep_the_process_alive(spec):
    program = f"""
import socket, threading
from rainband.connectors import Reading
from rainband.connectors.feeds import read_feeds

def hang(*args, **kwargs):
    asked.set()
    threading.Event().wait()

socket.getaddrinfo, asked = hang, threading.Event()
chunks = read_feeds([{spec!r}]).read(Reading(None, 10))
next(chunks)
asked.wait()
chunks.close()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
