import json
import time
from datetime import UTC, datetime

import pytest

from rainband import Flow, Job
from rainband.connectors import write_list
from rainband.connectors.feeds import context, mastodon, read_feeds, read_mastodon, silence
from rainband.connectors.posts import Deletion
from rainband.core.errors import UsageError
from servers.feeds import Mastodon
from servers.feeds.mastodon import status
from tests.brokers import wait_until
from tests.connectors.feeds.harness import Follower, numbered
from tests.engines.support import overview_when, running


@pytest.fixture
def server(monkeypatch):
    with Mastodon() as server:
        monkeypatch.setenv("MASTODON_TOKEN", server.token)
        yield server


def statuses(begin, end, first_id=90):
    return [status(first_id + number, f"post {number}") for number in range(begin, end)]


def position_after_five(server):
    with Follower(read_mastodon(server.url)) as feed:
        server.wait_for_connection()
        server.publish(statuses(0, 5))
        feed.through("post 4")
    return feed.position


def test_posts_and_deletions_share_an_id_and_edits_are_not_posts(server):
    local = {"account": {"acct": "bo"}, "created_at": "2099-01-01T00:00:00.000Z"}
    with Follower(read_mastodon(server.url, languages=["en"])) as feed:
        server.wait_for_connection()
        server.publish([status(1, "a < b", **local), status(2, "nein", language="de")])
        server.send("status.update", json.dumps(status(3, "edited")).encode())
        for bad in (b"{", b"[]", b'{"id": "4", "content": "no account"}'):
            server.send("update", bad)
        server.delete(1)
        server.publish([status(5, "end")])
        assert feed.through("end") == ["a < b", "end"]
    post, deletion, _ = feed.events
    assert (post.id, post.author) == (f"{server.host}/1", f"bo@{server.host}")
    assert post.feed == f"mastodon:{server.host}"
    assert post.time <= datetime.now(UTC)
    assert isinstance(deletion, Deletion)
    assert deletion.id == post.id
    assert feed.source.metrics()["bad records"] == 3


def test_a_later_run_backfills_page_by_page(server):
    position = position_after_five(server)
    server.publish(statuses(5, 100))
    with Follower(read_mastodon(server.url), position) as feed:
        server.wait_for_connection(2)
        server.publish(statuses(100, 103))
        assert feed.through("post 102") == numbered(5, 103)
    assert feed.lag["gaps"] == 0


@pytest.mark.parametrize(("missed", "gaps"), [(80, 0), (81, 1)])
def test_a_backfill_that_is_cut_short_names_the_gap(server, monkeypatch, caplog, missed, gaps):
    monkeypatch.setattr(mastodon, "_MAX_PAGES", 2)
    position, written = position_after_five(server), {"created_at": "2020-02-03T04:05:06.500Z"}
    server.publish(post | written for post in statuses(5, 5 + missed))
    with Follower(read_mastodon(server.url), position) as feed:
        server.wait_for_connection(2)
        server.delete(90)  # The stream is read only after the backfill.
        feed.until(lambda: len(feed.events) > 80)
    assert (feed.texts, feed.lag["gaps"]) == (numbered(5, 85), gaps)
    warning = "only the first 80 missed posts were fetched, and not those from 2020-02-03 04:05:0"
    assert caplog.text.count(warning) == gaps


def test_a_break_before_the_first_post_is_a_gap(server):
    with Follower(read_mastodon(server.url)) as feed:
        feed.until(lambda: feed.position)
        server.wait_for_connection()
        assert feed.lag["gaps"] == 0
        server.drop_connections()
        server.wait_for_connection(2)
        server.publish(statuses(0, 1))
        feed.through("post 0")
    assert feed.lag["gaps"] == 1


@pytest.mark.parametrize("fault", ["cut_in_mid_event", "stall"])
def test_a_broken_connection_loses_no_post(server, fault):
    server.heartbeat_secs = 0.05
    with Follower(read_mastodon(server.url, silence_secs=0.5)) as feed:
        server.wait_for_connection()
        server.publish(statuses(0, 5))
        feed.through("post 4")
        getattr(server, fault)()
        server.publish(statuses(5, 10))
        assert feed.through("post 9") == numbered(0, 10)


def test_without_a_timeline_the_gap_is_reported_and_the_stream_goes_on(server, caplog):
    position = position_after_five(server)
    server.publish(statuses(5, 8))
    server.has_timeline = False
    with Follower(read_mastodon(server.url), position) as feed:
        server.wait_for_connection(2)
        server.publish(statuses(8, 9))
        assert feed.through("post 8") == ["post 8"]
    assert feed.lag["gaps"] == 1
    assert "has a gap that could not be filled" in caplog.text


def test_the_stream_is_on_the_host_that_the_server_names(server):
    url = f"{server.url}/api/v1/streaming/hashtag?tag=a%26b"
    with Mastodon() as streaming:
        server.streaming_url = streaming.streaming_url
        with Follower(read_mastodon(url)) as feed:
            streaming.wait_for_connection()
            streaming.publish(statuses(0, 1))
            feed.through("post 0")
    assert server.connections == 0
    assert streaming.requests[0].query == {"tag": "a&b"}


def test_the_token_follows_no_redirect(server):
    with Mastodon() as elsewhere:
        server.refuse(302, headers={"Location": f"{elsewhere.url}/api/v2/instance"})
        with pytest.raises(UsageError, match="302"), Follower(read_mastodon(server.url)) as feed:
            feed.through("never")
    assert not elsewhere.requests


@pytest.mark.parametrize(("token", "problem"), [("", "needs a token"), ("xyzzy", "refuses the")])
def test_a_missing_or_wrong_token_is_one_sentence(server, monkeypatch, token, problem):
    monkeypatch.setenv("MASTODON_TOKEN", token)
    with pytest.raises(UsageError, match=problem) as caught:  # noqa: SIM117
        with Follower(read_mastodon(server.url)) as feed:
            feed.through("never")
    assert "set MASTODON_TOKEN to" in str(caught.value)
    assert "xyzzy" not in str(caught.value)


def test_two_servers_have_a_token_each_and_give_a_shared_post_once(server, monkeypatch):
    with Mastodon(token="another") as other:
        source = read_feeds([server.spec, other.spec])
        with pytest.raises(UsageError, match="set MASTODON_TOKEN_127_0"), Follower(source) as feed:
            feed.through("never")
        assert not other.requests
        for each in (server, other):
            monkeypatch.setenv(f"MASTODON_TOKEN_127_0_0_1_{each.port}", each.token)
        with Follower(source) as feed:
            server.wait_for_connection()
            other.wait_for_connection()
            server.publish([status(1, "shared"), status(2, "here")])
            feed.through("here")
            other.publish([status(7, "shared"), status(2, "there")])
            assert feed.through("there") == ["shared", "here", "there"]
    assert len({post.id for post in feed.events}) == 3


def test_a_disabled_feed_is_named_and_is_not_live(server, caplog, monkeypatch):
    monkeypatch.setattr(context, "_SILENCE_CHECK_SECS", 0.01)
    monkeypatch.setattr(silence, "FIRST_POST_SECS", 0.05)
    server.live_feeds["remote"] = "disabled"
    with Follower(read_mastodon(server.url)) as feed:
        server.wait_for_connection()
        server.publish(statuses(0, 1))
        server.delete(90)
        feed.until(lambda: feed.events and "is connected, but has brought no posts" in caplog.text)
        assert (feed.texts, feed.lag["state"]) == ([], "no posts")
        server.publish([status(99, "local", account={"acct": "bo"})])
        feed.through("local")
        assert feed.lag["state"] == "live"
    assert caplog.text.count("has disabled its live feed of remote posts") == 1


@pytest.mark.parametrize("stream", ["public/local", "hashtag?tag=remote"])
def test_a_disabled_feed_that_is_not_read_is_not_mentioned(server, caplog, stream):
    server.live_feeds["remote"] = "disabled"
    with Follower(read_mastodon(f"{server.url}/api/v1/streaming/{stream}")):
        server.wait_for_connection()
    assert "disabled" not in caplog.text


def test_a_rate_limit_is_waited_out_without_missing_deletions_or_posts(server, caplog):
    server.heartbeat_secs = 0.02
    position = position_after_five(server)
    server.publish(statuses(5, 8))
    server.paging_limited_until = time.time() + 3000
    with Follower(read_mastodon(server.url), position) as feed:
        feed.until(lambda: "limits requests" in caplog.text)
        server.publish([*statuses(8, 9), status(7, "federated late")])
        server.delete(90)
        feed.until(lambda: len(feed.events) == 2)
    assert (feed.texts, feed.events[1].id) == (["federated late"], f"{server.host}/90")
    assert server.connections == 2
    server.paging_limited_until = time.time() + 0.3
    with Follower(read_mastodon(server.url), feed.position) as feed:
        assert feed.through("post 8") == numbered(5, 9)


def test_a_post_that_is_announced_after_its_deletion_is_dropped(server):
    with Follower(read_mastodon(server.url)) as feed:
        server.wait_for_connection()
        server.delete(90)
        server.publish(statuses(0, 2))
        assert feed.through("post 1") == ["post 1"]


def test_a_restart_before_the_first_post_is_a_gap(server, tmp_path, caplog):
    def job():
        flow = Flow("toots")
        flow.read(read_mastodon(server.url)).write(write_list([]))
        return Job(flow, state=tmp_path)

    with running(first := job()):
        overview_when(first.monitor(), lambda overview: overview.checkpoints)
    assert "gap" not in caplog.text.replace(tmp_path.name, "")
    with running(job()):
        wait_until(lambda: "no post came before the break" in caplog.text)
