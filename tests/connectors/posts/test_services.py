"""Made-up records in each service's documented shape."""

import json
from datetime import UTC, datetime

import pytest

from rainband.connectors.posts import DamagedInputError, Deletion, Post, PostReader

NOON = datetime(2030, 4, 3, 12, tzinfo=UTC)
ISO = "2030-04-03T12:00:00.000Z"
TWEET = {"id": 1.2e18, "id_str": "12", "created_at": "Wed Apr 03 12:00:00 +0000 2030"}
TWEET_LINK = "https://twitter.com/i/status/12"


@pytest.fixture
def read(tmp_path):
    def read(*records):
        path = tmp_path / "records"
        path.write_text("\n".join(r if isinstance(r, str) else json.dumps(r) for r in records))
        reader = PostReader(path)
        events = list(reader)
        assert reader.bad_records == 0
        return events

    return read


def test_twitter_v1(read):
    original = {"id_str": "5", "text": "cut", "extended_tweet": {"full_text": "tea &amp;amp; rain"}}
    retweet = TWEET | {"text": "RT", "lang": "en", "user": {"screen_name": "ana"}}
    deletion = {"delete": {"status": {"id_str": "12"}}}
    assert read(retweet | {"retweeted_status": original}, {"limit": {"track": 9}}, deletion) == [
        Post("12", "tea &amp; rain", NOON, "ana", "twitter", TWEET_LINK, "en", "5"),
        Deletion("12"),
    ]


def test_twitter_archive(read):
    entries = json.dumps([{"tweet": TWEET | {"full_text": "rain"}}], indent=2)
    (post,) = read(f"window.YTD.tweets.part0 = {entries}")
    assert post == Post("12", "rain", NOON, None, "twitter", TWEET_LINK)


def test_twitter_v2_pages_and_flattened_tweets(read):
    tweet = {"id": "12", "text": "RT cut", "created_at": ISO, "author_id": "9"}
    original, user = {"id": "5", "text": "whole"}, {"id": "9", "username": "ana"}
    page = {
        "data": [tweet | {"referenced_tweets": [{"type": "retweeted", "id": "5"}]}],
        "includes": {"tweets": [original], "users": [user]},
    }
    flat = tweet | {"referenced_tweets": [original | {"type": "retweeted"}], "author": user}
    expected = [Post("12", "whole", NOON, "ana", "twitter", TWEET_LINK, None, "5")]
    assert read(page, {"errors": []}) == read(flat) == expected


def test_bluesky_in_both_protocols(read):
    record = {"text": "rain", "createdAt": "1999-01-01T00:00:00Z", "langs": ["en"]}
    commit = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "k"}
    v1 = {"did": "did:plc:a", "time_us": 1901448000000000, "kind": "commit"}
    v2 = {
        "$type": "message",
        "payload": commit | {"did": "did:plc:a", "time": ISO, "record": record},
    }
    uri, link = "at://did:plc:a/app.bsky.feed.post/k", "https://bsky.app/profile/did:plc:a/post/k"
    post = Post(uri, "rain", NOON, "did:plc:a", "bluesky", link, "en")
    assert read(v2) == [post]
    assert read(
        v1 | {"commit": commit | {"record": record}},
        v1 | {"commit": commit | {"collection": "app.bsky.feed.like"}},
        v1 | {"kind": "identity"},
        v1 | {"commit": commit | {"operation": "delete"}},
    ) == [post, Deletion(uri, NOON)]


def test_mastodon(read):
    content = '<p>a &lt;b&gt;<br>#<span>rain</span></p><p><span class="invisible">x</span>y</p>'
    original = {"id": "5", "uri": "https://m.example/5", "content": content, "spoiler_text": "cw"}
    boost = {"id": "6", "uri": "", "content": "", "created_at": ISO, "account": {"acct": "ana"}}
    assert read([boost | {"reblog": original}]) == [
        Post("6", "cw\na <b>\n#rain\nxy", NOON, "ana", "mastodon", original["uri"], None, "5")
    ]


def test_reddit(read):
    item = {"id": "a1", "subreddit": "x", "created_utc": "1901448000", "author": "[deleted]"}
    (post,) = read(item | {"title": "Rain", "selftext": "[removed]", "score": 1})
    assert post == Post("a1", "Rain", NOON, None, "reddit")


def test_wikimedia(read):
    edit = {"wiki": "enwiki", "title": "Rain", "comment": "fix", "timestamp": 1901448000}
    assert read(edit | {"meta": {"id": "e"}}, edit | {"meta": {"id": "f", "domain": "canary"}}) == [
        Post("e", "Rain\nfix", NOON, None, "wikimedia")
    ]


def test_rss(read):
    feed = """<?xml version="1.0"?><rss version="2.0"><channel><title>Herald</title><item>
        <title>Rain</title><description>&lt;p&gt;Much of it&lt;/p&gt;</description>
        <link>https://herald.example/1</link><pubDate>Wed, 03 Apr 2030 13:00:00 +0100</pubDate>
        </item></channel></rss>"""
    link = "https://herald.example/1"
    assert read(feed) == [Post(link, "Rain\nMuch of it", NOON, "Herald", "Herald", link)]
    with pytest.raises(DamagedInputError):
        read(feed[:-20])
