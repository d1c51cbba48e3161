"""`rainband stories` on feeds. Bluesky, Wikimedia and Slack are stand-ins."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from rainband.apps.stories.demo import demo_posts
from rainband.connectors.feeds import record_row
from servers.feeds import jetstream, wikimedia
from servers.slack import ROLLUP_ERROR, Slack
from tests.brokers import free_port, send_posts
from tests.engines.support import RAINBAND, wait_until

POSTS = demo_posts()[:900]
EVENTS = [jetstream.post(post.text, post.id, f"did:plc:{post.author}") for post in POSTS]
IDS = [jetstream.uri(post.id, f"did:plc:{post.author}") for post in POSTS]
TOKEN = "a-token-for-these-tests"


class RunningStories:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def stderr(self):
        return self._log.read_text()

    def api(self, path, **body):
        wait_until(lambda: re.search(r"dashboard is at \S+\n", self.stderr), "the dashboard")
        url = re.search(r"dashboard is at (\S+)", self.stderr)[1].rstrip("/") + path
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 60}
        return (httpx.post(url, json=body, **options) if body else httpx.get(url, **options)).json()

    def await_posts(self, count):
        wait_until(lambda: self.api("/api/panels/posts").get("count") == count, f"{count} posts")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 130, self.stderr


@pytest.fixture
def stories(tmp_path):
    @contextmanager
    def start(*args, **environment):
        environment |= {"RAINBAND_UI_TOKEN": TOKEN, "XDG_STATE_HOME": str(tmp_path / "home")}
        with (
            (log := tmp_path / "log").open("w") as output,
            subprocess.Popen(
                [*RAINBAND, "stories", *args],
                cwd=tmp_path,
                env=os.environ | environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process,
        ):
            try:
                yield RunningStories(process, log)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert "Traceback" not in log.read_text()

    return start


def rows_in(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def ids_in(path):
    return [row["id"] for row in rows_in(path)]


def test_a_feed_goes_on_through_a_kill_a_cut_and_a_rescale_and_its_recording_replays(
    stories, rainband, tmp_path
):
    rows = tmp_path / "rows.jsonl"
    with jetstream.Jetstream() as bluesky:
        command = bluesky.spec, "--state=state", f"--out={rows}", "--record=feed.jsonl"
        with stories(*command, "--language=en"):
            bluesky.wait_for_connection()
            bluesky.publish([*EVENTS[:300], jetstream.post("guten Tag", langs=["de"])])
            wait_until(lambda: rows_in(rows), "a checkpoint")
            bluesky.publish(EVENTS[300:400])
        bluesky.repeats = 20
        bluesky.publish(EVENTS[400:500])
        with stories(*command, "--language=en", "--ui-address=0") as job:
            job.await_posts(500)
            bluesky.cut_in_mid_event()
            bluesky.publish(EVENTS[500:700])
            assert "error" not in job.api("/api/control", action="rescale", workers=2)
            bluesky.publish(EVENTS[700:])
            job.await_posts(len(EVENTS))
            assert job.api("/api/overview")["workers"] == 2
            job.stop()
            assert "On bluesky" in job.stderr
    assert ids_in(rows) == IDS
    rainband("stories", "feed.jsonl", "--out=read.jsonl")
    rainband("stories", "feed.jsonl", "--out=played.jsonl", "--replay-speed=100")
    assert rows_in(tmp_path / "read.jsonl") == rows_in(tmp_path / "played.jsonl") == rows_in(rows)


def test_an_alert_and_its_corroboration_reach_slack_after_an_outage(stories, tmp_path):
    with jetstream.Jetstream() as bluesky, wikimedia.EventStreams() as wiki, Slack() as slack:
        slack.outage = ROLLUP_ERROR
        options = f"--corroborate=wikipedia:{wiki.url}", "--webhook=env:HOOK", "--out=rows.jsonl"
        with stories(bluesky.spec, *options, "--state=state", HOOK=slack.url) as job:
            bluesky.wait_for_connection()
            wiki.wait_for_connection()
            bluesky.publish(EVENTS[:600])
            slack.wait_until(lambda: slack.requests)
            bluesky.publish(EVENTS[600:])
            wait_until(lambda: ids_in(tmp_path / "rows.jsonl") == IDS, "rows, despite the outage")
            wiki.publish(wikimedia.change("Orrin Bridge", user) for user in "abcde")
            slack.outage = None
            slack.wait_until(lambda: any("corroboration" in message for message in slack.messages))
            job.stop()
        assert slack.secret not in job.stderr
        assert 'Wikipedia: 5 edits by 5 editors to "Orrin Bridge"' in job.stderr
        alert = next(
            m for m in slack.messages if "barge" in m.get("alert", {}).get("key_words", "")
        )
        assert slack.messages[-1]["corroboration"]["story"] == alert["alert"]["story"]
        assert slack.messages[0]["id"] == slack.requests[0].payload["id"]
        with stories(bluesky.spec, "--state=state", "--ui-address=0") as job:
            job.await_posts(len(POSTS))
            best = job.api("/api/panels/stories")["stories"][0]
    assert best["corroboration"]["title"] == "Orrin Bridge"


def test_acknowledged_posts_outlive_a_kill_and_a_deleted_one_leaves_the_disk(stories, tmp_path):
    def stored(text):
        files = (path for path in (tmp_path / "home").rglob("*") if path.is_file())
        return any(text.encode() in path.read_bytes() for path in files)

    def send(rows):
        with suppress(httpx.TransportError):
            return send_posts(port, rows).is_success

    port = free_port()
    first = next(post for post in POSTS if "barge" in post.text)
    with stories(f"listen:{port}") as job:
        wait_until(lambda: send(list(map(record_row, POSTS))), "the endpoint")
    assert str(tmp_path / "home" / "rainband") in job.stderr
    with stories(f"listen:{port}", "--ui-address=0") as job:
        job.await_posts(len(POSTS))
        assert first.text in json.dumps(job.api("/api/panels/stories"))
        assert stored(first.text)
        wait_until(lambda: send([{"id": first.id, "deleted": True}]), "the endpoint")
        wait_until(
            lambda: first.text not in json.dumps(job.api("/api/panels/stories")), "the board"
        )
        job.api("/api/control", action="pause")
        wait_until(lambda: not stored(first.text), "the erasure")
        assert stored(POSTS[-1].text)


def test_a_replay_takes_the_time_that_its_speed_says(rainband):
    hours = (demo_posts()[-1].time - demo_posts()[0].time).total_seconds() / 3600
    began = time.monotonic()
    played = rainband("stories", "--demo", f"--replay-speed={hours * 3600 / 3}")
    assert time.monotonic() - began > 3
    titles = re.compile(r"^ \d\. .*", re.MULTILINE)
    assert titles.findall(played.stdout) == titles.findall(rainband("stories", "--demo").stdout)


def test_a_language_is_chosen_in_a_file_too(rainband, tmp_path):
    posts = [{"id": n, "text": "hello", "lang": tag} for n, tag in enumerate(["en-GB", "fr", None])]
    (tmp_path / "posts.json").write_text(json.dumps(posts))
    rainband("stories", "posts.json", "--language=en,de", "--out=rows.jsonl")
    assert ids_in(tmp_path / "rows.jsonl") == ["0", "2"]


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["--demo", "--record=feed.jsonl"], "needs a live feed"),
        (["--demo", "--corroborate=wikipedia"], "needs a live feed"),
        (["--demo", "--corroborate=reuters"], "use wikipedia"),
        (["--demo", "--language=english"], "a code such as en"),
        (["--demo", "--webhook=env:RAINBAND_NO_SUCH_VARIABLE"], "RAINBAND_NO_SUCH_VARIABLE"),
        (["blusky"], "neither a file nor a feed"),
        (["localhost:1/feed.xml?key=SECRET"], "neither a file nor a feed"),
        (["--demo", "--ui", "8080"], "--ui-address 8080"),
        (["listen:1", "--replay-speed=2"], "needs a file"),
        (["listen:1", "-"], "cannot be mixed"),
        (["listen:1", "--record=feed.csv"], ".jsonl"),
        (["listen:1", "--record=a.jsonl", "--out=a.jsonl"], "different places"),
    ],
)
def test_a_mistake_gets_advice(rainband, args, advice):
    stderr = rainband("stories", *args, status=2).stderr
    assert advice in stderr
    assert "SECRET" not in stderr


def test_the_last_line_counts_the_gaps(stories):
    with jetstream.Jetstream() as bluesky:
        bluesky.publish(EVENTS[:1], time.time() - 60)
        command = f"bluesky:{bluesky.url}?cursor=1", "--ui-address=0"
        with stories(*command) as job:
            job.await_posts(1)
            bluesky.stall()
            bluesky.publish(EVENTS[1:9])
            bluesky.forget(keep=1)
            bluesky.drop_connections()
            job.await_posts(2)
            job.stop()
    assert "posts may be missing from 1 gap in the feeds." in job.stderr.splitlines()[-1]
