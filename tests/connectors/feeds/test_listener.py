import gzip
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import httpx
import pytest

from rainband import Flow, Job
from rainband.connectors import write_list
from rainband.connectors.feeds import http_server, read_http_posts
from rainband.connectors.posts import Deletion, Post
from rainband.core.errors import UsageError
from rainband.state import sqlite
from servers import LISTEN_TOKEN
from tests.brokers import free_port, is_listening, send_posts, wait_until
from tests.connectors.feeds.harness import Follower
from tests.engines.support import running

AUTHORIZED = {"Authorization": f"Bearer {LISTEN_TOKEN}"}


class Endpoint(Follower):
    def begin_sending(self, content, method="POST", path="/posts", **headers):
        url = f"http://127.0.0.1:{self.port}{path}"
        return self.pool.submit(self.client.request, method, url, content=content, headers=headers)

    def send(self, content, **request):
        answer = self.begin_sending(content, **request)
        self.until(answer.done)
        return answer.result()


@contextmanager
def listening(position=None, **options):
    port = free_port()
    with (
        httpx.Client(timeout=60, headers=AUTHORIZED) as client,
        ThreadPoolExecutor(2) as pool,
        Endpoint(read_http_posts(port, **options), position) as feed,
    ):
        feed.port, feed.client, feed.pool = port, client, pool
        feed.until(lambda: feed.lag["state"] == "no posts")
        yield feed


def test_it_takes_an_object_an_array_or_lines_and_fills_in_ids_and_times():
    began = datetime.now(UTC)
    whole = {"id": 7, "text": "one", "time": "2026-05-28T12:00:00Z", "author": "ann"}
    lines = '{"id": "7", "deleted": true}\r\n\n{"author": "ann", "deleted": true}\n'
    with listening(languages=["en"]) as feed:
        feed.send(json.dumps(whole, indent=2))
        answer = feed.send('[{"text": "two"}, {"text": "two"}, {"text": "drei", "lang": "de"}]')
        feed.send(lines)
    first, second, third, *deletions = feed.events
    assert first == Post("7", "one", datetime(2026, 5, 28, 12, tzinfo=UTC), "ann", "listen")
    assert second.id != third.id
    assert answer.json()["ids"][:2] == [second.id, third.id]
    assert answer.json() | {"ids": 0} == {
        "accepted": 2,
        "repeats": 0,
        "other_language": 1,
        "ids": 0,
    }
    now = deletions[0].time
    assert deletions == [Deletion("7", now), Deletion("", now, "ann")]
    assert began <= second.time <= now


def test_neither_a_post_nor_its_repeat_is_answered_before_it_is_saved():
    with listening() as feed:
        feed.saves = False
        answers = [feed.begin_sending('{"id": "1", "text": "one"}') for _ in range(2)]
        feed.until(lambda: feed.source.metrics()["repeats"])
        feed.step()
        feed.step()
        assert not any(answer.done() for answer in answers)
        feed.chunk.on_saved()
        assert sorted(answer.result().json()["accepted"] for answer in answers) == [0, 1]
    with listening(feed.position) as later:
        assert later.send('{"id": "1", "text": "one"}').json()["repeats"] == 1
    assert (feed.texts, later.texts) == (["one"], [])


def test_a_sender_is_told_to_try_again_if_the_job_ends_first():
    with listening() as feed:
        feed.saves = False
        answer = feed.begin_sending('{"text": "one"}')
        feed.through("one")
        feed.chunks.close()
        assert answer.result().status_code == 503


def test_what_is_wrong_is_refused_whole_and_the_feed_goes_on():
    good = '{"text": "refused"}'
    cases = [
        (400, "", {}),
        (400, f"{good}\n{{", {}),
        (400, f'[{good}, {{"id": 1}}]', {}),
        (400, '{"id": "1", "deleted": false}', {}),
        (400, '"text"', {}),
        (400, "[" * 100_000, {}),
        (413, f"{good}\n" * 10_001, {}),
        (413, (b" " * (1 << 20) for _ in range(9)), {}),
        (403, good, {"Origin": "https://example.org"}),
        (403, good, {"Sec-Fetch-Site": "cross-site"}),
        (401, good, {"Authorization": "Bearer wrong"}),
        (404, good, {"path": "/"}),
        (405, good, {"method": "PUT"}),
    ]
    with listening() as feed:
        answers = [feed.begin_sending(body, **request).result() for _, body, request in cases]
        assert feed.send('{"text": "taken"}', Host="behind.a.proxy").status_code == 200
    assert [answer.status_code for answer in answers] == [status for status, _, _ in cases]
    assert "record 2" in answers[1].json()["error"]
    assert feed.texts == ["taken"]


def test_a_long_body_is_refused_before_it_is_sent():
    with listening() as feed, closing(http.client.HTTPConnection("127.0.0.1", feed.port)) as client:
        client.request("POST", "/posts", headers=AUTHORIZED | {"Content-Length": str(1 << 40)})
        assert client.getresponse().status == 413


def test_senders_wait_while_the_buffer_is_full():
    body = json.dumps([{"text": "x" * 1_000_000}] * 5)
    with listening() as feed:
        answers = [feed.begin_sending(body) for _ in range(2)]
        wait_until(lambda: feed.lag["behind_records"] == 10)
        with ThreadPoolExecutor(1) as feed.pool:
            answers.append(feed.begin_sending('{"text": "third"}'))
            time.sleep(0.3)
            assert (feed.lag["behind_records"], feed.lag["state"]) == (10, "catching up")
            feed.through("third")
        assert [answer.result().status_code for answer in answers] == [200] * 3


@pytest.fixture
def header_file(tmp_path, monkeypatch):
    monkeypatch.delenv("RAINBAND_LISTEN_TOKEN")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "rainband" / "listen-header"


def test_by_default_senders_need_a_private_token_that_outlives_the_run(header_file, caplog):
    caplog.set_level("INFO")
    with listening() as feed:
        del feed.client.headers["Authorization"]
        for wrong in ({}, AUTHORIZED):
            assert feed.begin_sending('{"text": "no"}', **wrong).result().status_code == 401
        name, value = header_file.read_text().strip().split(": ")
        feed.send('{"text": "yes"}', **{name: value})
    with listening() as later:
        later.send('{"text": "again"}', **{name: value})
    assert (feed.texts, later.texts) == (["yes"], ["again"])
    assert [path.stat().st_mode & 0o777 for path in header_file.parent.iterdir()] == [0o600]
    assert str(header_file) in caplog.text
    assert value.split()[1] not in caplog.text


def test_an_emptied_token_file_is_refused(header_file):
    header_file.parent.mkdir()
    header_file.touch()
    with pytest.raises(UsageError, match="delete the file"), listening():
        pass


def test_another_address_needs_a_token(monkeypatch):
    monkeypatch.delenv("RAINBAND_LISTEN_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It would listen."))
    with pytest.raises(UsageError, match="set RAINBAND_LISTEN_TOKEN"):  # noqa: SIM117
        with Follower(read_http_posts(host="0.0.0.0")) as feed:
            feed.through("never")


def test_a_port_in_use_is_one_sentence(monkeypatch):
    monkeypatch.setattr(http_server, "_BIND_RETRY_SECS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        source = read_http_posts(holder.getsockname()[1])
        with pytest.raises(UsageError, match="already in use"), Follower(source) as feed:
            feed.through("never")


def test_a_temporary_state_is_refused(tmp_path):
    flow = Flow("listener")
    flow.read(read_http_posts(free_port())).write(write_list([]))
    with pytest.raises(UsageError, match="add --state"):
        flow.run(dead_letters=tmp_path / "letters.jsonl")


def test_a_flow_answers_after_a_write_that_waits_for_the_disk(tmp_path, monkeypatch):
    port, waited = free_port(), []

    class Watched(sqlite.SqliteStore):
        def __init__(self, folder, *, waits_for_disk):
            super().__init__(folder, waits_for_disk=waits_for_disk)
            self.waits = waits_for_disk

        def write(self, attempt, values, removed=()):
            super().write(attempt, values, removed)
            waited.extend(self.waits for each in values.values() if b"precious" in bytes(each))

    monkeypatch.setattr(sqlite, "SqliteStore", Watched)
    flow = Flow("listener")
    flow.read(read_http_posts(port)).map(lambda post: post.id).write(write_list([]))
    with running(Job(flow, state=tmp_path / "state", dead_letters=tmp_path / "letters.jsonl")):
        wait_until(lambda: is_listening(port))
        answer = send_posts(port, {"text": "precious"})
        assert (answer.status_code, waited) == (200, [True])


def test_a_record_marked_deleted_is_a_deletion_whatever_else_it_has():
    marked = [{"id": n, "text": "x", "deleted": yes} for n, yes in enumerate([True, 1, "true"])]
    marked += [{"post_id": "3", "deleted": "True"}, {"user": "ann", "deleted": 1}]
    with listening() as feed:
        feed.send('{"id": 0, "text": "kept", "deleted": false}')
        feed.send(json.dumps(marked))
    assert feed.texts == ["kept"]
    withdrawn = [(each.id, each.author) for each in feed.events if type(each) is Deletion]
    assert withdrawn == [("0", None), ("1", None), ("2", None), ("3", None), ("", "ann")]


def test_a_future_time_half_an_emoji_and_a_long_link_are_repaired():
    record = {"id": "i" * 2000, "text": "cut \ud83d", "time": "2099-01-01", "link": "l" * 2001}
    began = datetime.now(UTC)
    with listening() as feed:
        feed.send(json.dumps(record))
    (post,) = feed.events
    assert (post.id, post.text, post.link) == (record["id"], "cut \ufffd", None)
    assert began <= post.time <= datetime.now(UTC)


def test_a_refusal_names_its_cause_and_is_no_bad_record():
    good = '{"text": "hi"}'
    others = ["id,text\n1,hi", "text=hi", good.encode("utf-16"), good.encode("utf-16-le")]
    causes = dict.fromkeys([*others, gzip.compress(good.encode())], "uncompressed UTF-8 JSON")
    causes |= {
        '{"text": "café"}'.encode("latin-1"): "not UTF-8",
        '{"id": "n", "text": null}': "its text is null",
        '{"author": "ann", "text": "one of many", "deleted": true}': "needs the post's id",
        '{"id": "1", "text": "hi", "deleted": "perhaps"}': "neither true nor false",
        json.dumps({"id": "x" * 2001, "deleted": True}): "its id has over 2,000 characters",
    }
    for field in ("id", "repost_of", "author", "feed", "language"):
        causes[json.dumps({"text": "hi", field: "x" * 2001})] = f"its {field} has over"
    with listening() as feed:
        for body, cause in causes.items():
            answer = feed.begin_sending(body).result()
            assert answer.status_code == 400
            assert cause in answer.json()["error"]
    assert feed.source.metrics()["bad records"] == 0


def test_a_text_over_the_limit_is_refused():
    with listening() as feed:
        assert feed.send(json.dumps({"text": "x" * 1_000_000})).status_code == 200
        answer = feed.send(json.dumps({"text": "x" * 1_000_001}))
    assert answer.status_code == 400
    assert "its text has over 1,000,000 characters" in answer.text


def test_a_post_that_follows_its_deletion_is_dropped_also_after_a_restart():
    def post(post_id, author, day):
        return {"id": post_id, "text": post_id, "author": author, "time": f"2020-01-0{day}T00:00Z"}

    deletions = [
        {"author": "al", "time": "2020-01-02T00:00Z", "deleted": True},
        {"id": "a", "deleted": True},
        {"id": "c", "deleted": True},
    ]
    with listening() as first:
        first.send(json.dumps([*deletions, post("a", "bo", 1), post("b", "al", 1)]))
    later = [post("c", "bo", 3), post("d", "al", 2), post("back", "al", 3), post("other", "bo", 1)]
    with listening(first.position) as second:
        assert second.send(json.dumps(later)).json()["repeats"] == 2
    assert (len(first.events), second.texts) == (3, ["back", "other"])
