"""Runs the commands of docs/history.md as they are printed."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import redis
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from river import linear_model

from tests.connectors.archive.support import replayed
from tests.connectors.test_kafka import results
from tests.engines.support import wait_until

pytestmark = pytest.mark.hadoop

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "history.md").read_text()
TOKEN = "a-token-for-this-test"


class Shell:
    def __init__(self, folder):
        (folder / "examples").symlink_to(ROOT / "examples")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "RAINBAND_UI_TOKEN": TOKEN}
        self.options = {"cwd": folder, "env": environment, "text": True}

    def run(self, line):
        return subprocess.run(shlex.split(line), capture_output=True, **self.options)

    @contextmanager
    def until_killed(self, line):
        command = shlex.split(line.removesuffix("&"))
        with subprocess.Popen(command, start_new_session=True, **self.options) as process:
            try:
                yield
                assert process.poll() is None
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def query_dashboard(path):
    with suppress(httpx.HTTPError):
        url, headers = f"http://127.0.0.1:7246/api/{path}", {"Authorization": f"Bearer {TOKEN}"}
        return httpx.get(url, headers=headers, trust_env=False).raise_for_status().json()
    return None


def by_plain_loop(impressions):
    """The scores, and each advert's last chance of a click."""
    shown, clicks, chances = defaultdict(int), defaultdict(set), {}
    model = linear_model.LogisticRegression()
    for row in impressions:
        if not row["cookie"].startswith("robot-"):
            campaign, advert = row["campaign"], f"{row['campaign']}/{row['product']}"
            shown[campaign] += 1
            clicks[campaign] |= {(row["cookie"], row["product"])} if row["click"] else set()
            chances[advert] = model.predict_proba_one({advert: 1})[True]
            model.learn_one({advert: 1}, row["click"])
    return {item: (len(clicks[item]), count) for item, count in shown.items()}, chances


def test_the_example_survives_a_kill_and_is_rebuilt_from_hdfs(tmp_path):
    from examples.ads import send, settings

    sending, job, check = re.findall(r"```sh\n(.*?)```", PAGE, re.S)[-1].splitlines()
    shell, client = Shell(tmp_path), redis.from_url(settings.REDIS, decode_responses=True)

    def in_redis(name):
        return {key: json.loads(value) for key, value in client.hgetall(name).items()}

    def scores():
        rows = in_redis(settings.SCORES).items()
        return {key: (row["clicks"], row["impressions"]) for key, row in rows}

    first, more = list(send.impressions(20_000, 0)), list(send.impressions(60_000, 1))
    assert shell.run(sending).returncode == 0
    assert shell.run(check).stderr.startswith("There is no archive")
    with shell.until_killed(job):
        wait_until(lambda: scores() == by_plain_loop(first)[0], "the first scores")
        assert f"`{shell.run(check).stdout.strip()}`" in PAGE
        before = scores()
        assert shell.run(sending.replace("20000", "60000 --seed 1")).returncode == 0
        wait_until(lambda: scores() != before, "more scores")
    expected, _ = by_plain_loop(first + more)
    assert scores() != expected

    with shell.until_killed(job):
        wait_until(lambda: scores() == expected, "all the scores")
        assert shell.run(check).returncode == 0
        archived = [json.loads(message.value) for message in replayed(settings.ARCHIVE)]
        assert sorted(map(str, archived)) == sorted(map(str, first + more))
        _, chances = by_plain_loop(archived)
        wait_until(lambda: in_redis(settings.PREDICTIONS) == chances, "the predictions")
        panels = {
            item["title"]: item["name"]
            for item in wait_until(lambda: query_dashboard("panels"), "panels")
        }
        assert any(title.startswith("click-model") for title in panels)
        table = wait_until(lambda: query_dashboard(f"panels/{panels['Campaigns']}"), "the table")
        assert {row[0]: tuple(row[1:3]) for row in table["rows"]} == expected

    wrong = in_redis(settings.SCORES)["spring"] | {"clicks": 1}
    client.hset(settings.SCORES, "spring", json.dumps(wrong))
    failed = shell.run(check)
    assert (failed.returncode, "spring" in failed.stderr, "winter" in failed.stderr) == (
        1,
        True,
        False,
    )

    admin = AdminClient({"bootstrap.servers": settings.KAFKA})
    results(admin.delete_records([TopicPartition(settings.TOPIC, n, -1) for n in range(3)]))
    client.delete(settings.SCORES, settings.PREDICTIONS)
    with shell.until_killed(job.replace("ads-state", "new-state")):
        wait_until(lambda: scores() == expected, "the replayed scores")
        wait_until(lambda: in_redis(settings.PREDICTIONS) == chances, "the replayed predictions")
    assert len(replayed(settings.ARCHIVE)) == len(archived)
