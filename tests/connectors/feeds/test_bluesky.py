import json
import time
from datetime import UTC, datetime

import pytest

from rainband.connectors.feeds import read_bluesky, read_feeds, websocket
from rainband.connectors.feeds.messages import MessageParser
from rainband.connectors.posts import Deletion, Post
from rainband.core.errors import UsageError
from servers.feeds import Jetstream
from servers.feeds.jetstream import account, commit, deletion, post, raw, repair, uri
from tests.brokers import free_port
from tests.connectors.feeds.harness import Follower, numbered

NOON = datetime(2026, 5, 28, 12, tzinfo=UTC)


def posts(begin, end):
    return [post(text, text.replace(" ", "")) for text in numbered(begin, end)]


@pytest.fixture(params=["v2", "v1", "old"])
def server(request):
    with Jetstream(is_old=request.param == "old") as server:
        server.address = (server.url if request.param == "v2" else server.v1_url) + "?cursor=1"
        yield server


@pytest.fixture
def v2():
    with Jetstream() as server:
        server.address = f"{server.url}?cursor=1"
        yield server


def read_through(url, text, position=None, **options):
    with Follower(read_bluesky(url, **options), position) as feed:
        feed.through(text)
    return feed


def test_posts_and_deletions_have_the_servers_time(server):
    like = commit("create", "l", "did:plc:a", {"subject": {}}, "app.bsky.feed.like")
    edit = commit("update", "one", "did:plc:a", {"text": "edited"})
    events = [post("héllo", "one", "did:plc:a", ["pt-BR", "en"]), deletion("one", "did:plc:a")]
    events += [account("did:plc:a"), account("did:plc:b", "throttled"), like, edit, post("end")]
    server.publish(events, NOON.timestamp())
    first, link = uri("one", "did:plc:a"), "https://bsky.app/profile/did:plc:a/post/one"
    assert read_through(server.address, "end").events[:-1] == [
        Post(first, "héllo", NOON, "did:plc:a", "bluesky", link, "pt-BR"),
        Deletion(first, NOON.replace(microsecond=1)),
        Deletion("", NOON.replace(microsecond=2), "did:plc:a"),
    ]


def test_a_later_run_gets_what_came_meanwhile_and_no_repeat(server):
    server.publish(posts(0, 50))
    position = read_through(server.address, "post 49").position
    server.publish(posts(50, 100))
    server.repeats = 20
    feed = read_through(server.address, "post 99", position)
    assert feed.texts == numbered(50, 100)
    assert feed.source.metrics()["repeats"] > 20
    assert feed.lag["gaps"] == 0


@pytest.mark.parametrize(
    "fault", ["drop_connections", "cut_in_mid_event", "drop_as_too_slow", "stall"]
)
def test_a_broken_connection_loses_nothing(v2, fault):
    v2.publish(posts(0, 10))
    with Follower(read_bluesky(v2.address, silence_secs=0.3 if fault == "stall" else 600)) as feed:
        feed.through("post 9")
        getattr(v2, fault)()
        v2.publish(posts(10, 20))
        assert feed.through("post 19") == numbered(0, 20)
    assert v2.connections > 1


def test_another_host_is_rewound_by_time(v2):
    now = time.time()
    v2.publish(posts(0, 30), now - 60)
    v2.publish(posts(30, 40), now)
    position = read_through(v2.address, "post 39").position
    with Jetstream(first_seq=5000) as other:
        other.publish(posts(0, 30), now - 60)
        other.publish([post("long before")], now - 50)
        other.seal_segment()
        other.publish([*posts(30, 35), post("early here"), *posts(35, 45)], now - 2)
        feed = read_through(other.url, "post 44", position)
    assert feed.texts == ["early here", *numbered(40, 45)]
    assert feed.lag["gaps"] == 0


def test_a_server_that_numbers_afresh_is_rewound_by_time():
    with Jetstream(first_seq=9000) as server:
        server.publish(posts(0, 5), time.time() - 1)
        position = read_through(f"{server.url}?cursor=9000", "post 4").position
    with Jetstream(server.port) as rebuilt:
        rebuilt.publish(posts(0, 8), time.time() - 1)
        with Follower(read_bluesky(rebuilt.url), position) as feed:
            rebuilt.wait_for_connection()
            rebuilt.publish(posts(8, 9))
            assert feed.through("post 8") == numbered(5, 9)


@pytest.mark.parametrize("first_seq", [960, 1040])
def test_another_server_at_the_same_address_loses_and_repeats_nothing(first_seq):
    def publish(server, count):
        like = commit("create", "l", "did:plc:a", {}, "app.bsky.feed.like")
        for minute, each in enumerate(posts(0, count)):
            server.publish([each, like, like], NOON.timestamp() + 60 * minute)

    with Jetstream(first_seq=1000) as server:
        publish(server, 20)
        position = read_through(f"{server.url}?cursor=1000", "post 19").position
    with Jetstream(server.port, first_seq=first_seq) as other:
        publish(other, 50)
        feed = read_through(other.url, "post 49", position)
    assert (feed.texts, feed.lag["gaps"]) == (numbered(20, 50), 0)


def test_the_old_posts_of_a_resynced_repository_are_dropped(v2):
    later = post("later", did="did:plc:a")
    later = later._replace(body=later.body.replace(b"3lrevision", b"3mrevision"))
    v2.publish([repair("did:plc:a"), post("old", did="did:plc:a"), post("other"), later])
    assert read_through(v2.address, "later").texts == ["other", "later"]


def test_a_cursor_beyond_the_history_is_a_gap_and_goes_on_at_the_oldest(server, caplog):
    server.publish(posts(0, 5), NOON.timestamp())
    position = read_through(server.address, "post 4").position
    server.publish(posts(5, 10), NOON.timestamp() + 60)
    server.publish(posts(10, 15), NOON.timestamp() + 3600)
    server.forget(keep=5)
    feed = read_through(server.address, "post 14", position)
    assert feed.texts == numbered(10, 15)
    assert (feed.lag["gaps"], feed.lag["state"]) == (1, "catching up")
    assert "posts from 2026-05-28 12:00:00 to 2026-05-28 13:00:00 UTC" in caplog.text


def test_a_rollback_before_any_checkpoint_begins_where_the_run_did(v2):
    source = read_bluesky(v2.url)
    v2.publish([post("before the run")])
    with Follower(source) as feed:
        v2.wait_for_connection()
        v2.publish(posts(0, 5))
        feed.through("post 4")
    with Follower(source) as feed:
        assert feed.through("post 4") == numbered(0, 5)


def test_bad_messages_are_counted_and_skipped(server):
    deep = b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    bad = [raw(b"{"), raw(b"\xff"), raw(b"[]"), raw(b""), raw(deep)]
    bad.append(commit("create", "k", "did:plc:a", {"text": 5}))
    long, too_long = post("long " * 20_000), post("x" * 2_000_000)
    server.publish([post("first"), *bad, long, too_long, post("last")])
    feed = read_through(server.address, "last")
    assert [text[:5] for text in feed.texts] == ["first", "long ", "last"]
    assert feed.source.metrics()["bad records"] == len(bad)
    assert server.connections == 1


def test_a_time_at_either_end_of_the_calendar_is_a_bad_message(v2):
    payload = json.loads(post("odd").body) | {"seq": 1, "did": "d"}
    for moment in ("0001-01-01T00:00:00+05:00", "9999-12-31T23:59:59-05:00"):
        v2.publish([raw(json.dumps({"payload": payload | {"time": moment}}).encode())])
    v2.publish([post("end")])
    feed = read_through(v2.address, "end")
    assert (feed.texts, feed.source.metrics()["bad records"]) == (["end"], 2)


def test_a_message_may_come_in_fragments_and_a_byte_at_a_time(v2):
    payload = json.loads(post("in pieces").body) | {"seq": 1, "did": "d", "time": NOON.isoformat()}
    message = json.dumps({"$type": "message", "payload": payload}).encode()
    first, ping, rest = b"\x01\x05" + message[:5], b"\x89\x00", message[5:]
    with Follower(read_bluesky(v2.url)) as feed:
        v2.wait_for_connection()
        for byte in first + ping + b"\x80\x7e" + len(rest).to_bytes(2) + rest:
            v2.clients[0].send([bytes([byte])])
            time.sleep(0.0002)
        assert feed.through("in pieces") == ["in pieces"]


def test_languages_match_by_primary_subtag_and_spare_deletions_and_undeclared_posts(v2):
    declared = [["en-GB"], ["de"], ["de", "PT"], [], ["und"], ["eng"]]
    v2.publish([post(" ".join(langs), langs=langs) for langs in declared])
    v2.publish([deletion("german"), post("end")])
    feed = read_through(v2.address, "end", languages=["en", "pt-BR"])
    assert feed.texts == ["en-GB", "de PT", "", "und", "end"]
    assert feed.events[-2].id == uri("german")


def test_under_backpressure_it_answers_pings_and_then_disconnects(monkeypatch):
    monkeypatch.setattr(websocket, "_MAX_BACKPRESSURE_SECS", 0.3)
    with (
        Jetstream(ping_secs=0.02, pong_secs=60) as server,
        Follower(read_feeds([server.spec])) as feed,
    ):
        server.wait_until(lambda: server.pongs >= 3)
        assert server.connections == 1
        server.publish(post(f"{number} " + "x" * 2000) for number in range(12_000))
        server.wait_until(lambda: not server.clients)
        assert feed.lag["state"] == "catching up"
        feed.until(lambda: len(feed.events) >= 12_000)
    assert [int(text.split()[0]) for text in feed.texts] == list(range(12_000))


def test_refusals_are_retried_and_logged(v2, caplog):
    v2.publish(posts(0, 1))
    with Follower(read_bluesky(v2.address)) as feed:
        feed.through("post 0")
        assert feed.lag["behind_secs"] >= 0
        assert feed.lag["behind_records"] is None
        v2.refuse(429, headers={"Retry-After": "1"})
        v2.drop_connections()
        feed.until(lambda: feed.lag["state"] == "reconnecting" and feed.reading.is_stalled)
        v2.publish(posts(1, 2))
        assert feed.through("post 1") == numbered(0, 2)
    assert "Cannot read bluesky, because it answered with HTTP status 429" in caplog.text


def test_a_wrong_address_is_one_sentence(v2):
    with pytest.raises(UsageError, match=r"status 404: check its address\.$"):
        read_through(f"ws://{v2.host}/wrong", "never")
    with pytest.raises(UsageError, match=r"connecting failed .*: check its address\.$"):
        read_through(f"ws://127.0.0.1:{free_port()}", "never")


def test_a_message_with_a_field_that_is_too_long_is_skipped(server):
    long = "x" * 2001
    flawed = [post("a", long), post("b", did=long), post("c", langs=[long]), deletion(long)]
    server.publish([*flawed, account(long), post("end", "k" * 512)])
    feed = read_through(server.address, "end")
    assert (len(feed.events), feed.source.metrics()["bad records"]) == (1, 5)


def test_a_run_takes_one_server():
    with pytest.raises(UsageError, match="A run takes one bluesky feed"):
        read_feeds(["bluesky:ws://127.0.0.1:1", "bluesky:ws://127.0.0.1:2"])


def test_a_server_that_starts_long_before_the_time_asked_for_repeats_nothing(v2):
    noon = NOON.timestamp()
    v2.publish(posts(0, 200), noon - 3000)
    position = read_through(v2.address, "post 199").position
    v2.publish(posts(200, 201), noon)
    position = read_through(v2.address, "post 200", position).position
    with Jetstream(first_seq=5000) as other:
        other.publish(posts(0, 200), noon - 3000)
        other.publish(posts(200, 205), noon + 5)
        feed = read_through(other.url, "post 204", position)
    assert (feed.texts, feed.lag["gaps"]) == (numbered(201, 205), 0)


def test_a_time_cursor_in_the_address_is_exact(v2):
    v2.publish(posts(0, 5), NOON.timestamp() - 3000)
    v2.publish(posts(5, 7), NOON.timestamp())
    url = f"{v2.url}?cursor={NOON.timestamp() * 1e6:.0f}"
    assert read_through(url, "post 6").texts == numbered(5, 7)


def test_interleaved_resyncs_are_dropped_even_across_a_restart(v2):
    authors = [f"did:plc:{number}" for number in range(16)]
    v2.publish([*map(repair, authors), *(post("old", did=did) for did in authors), post("new")])
    feed = read_through(v2.address, "new")
    v2.publish([*(post("old", did=did) for did in authors), post("newer")])
    assert feed.texts + read_through(v2.address, "newer", feed.position).texts == ["new", "newer"]


def test_an_account_that_is_withdrawn_loses_its_posts_in_a_capture_too(v2):
    withdrawn = ["deleted", "takendown", "suspended", "deactivated", "a future reason"]
    events = [account(status, status) for status in [*withdrawn, "desynchronized", "throttled"]]
    v2.publish([*events, post("end")])
    assert [each.author for each in read_through(v2.address, "end").events[:-1]] == withdrawn
    messages = [
        {
            "did": each.did.decode(),
            "time_us": 1,
            "kind": "account",
            "account": json.loads(each.body),
        }
        for each in events
    ]
    parser = MessageParser("capture")
    assert [each.author for message in messages for each in parser.events(message)] == withdrawn


def test_a_withdrawn_account_has_no_posts_until_it_returns(server):
    server.publish([account("did:plc:a", "takendown"), post("under way", did="did:plc:a")])
    server.publish([post("first end")])
    feed = read_through(server.address, "first end")
    assert feed.texts == ["first end"]
    server.publish([post("still gone", did="did:plc:a"), account("did:plc:a", "active")])
    server.publish([post("back", did="did:plc:a")])
    assert read_through(server.address, "back", feed.position).texts == ["back"]
