"""Real processes, killed while posts are under way."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx
import pytest

from servers.feeds import EventStreams, Jetstream
from servers.feeds.jetstream import post
from servers.feeds.wikimedia import change
from tests.brokers import free_port, is_listening, send_posts, wait_until

RECORDER = Path(__file__).parent / "programs" / "recorder.py"


class Recorder:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "rows.jsonl"

    @contextmanager
    def running(self, *specs):
        command = [sys.executable, "-m", "rainband", "run", RECORDER, "--state", "state"]
        variables = os.environ | {"FEEDS": " ".join(specs), "OUT": str(self.out)}
        with subprocess.Popen(command, cwd=self.folder, env=variables) as self.process:
            try:
                yield self.process
            finally:
                self.process.kill()

    def texts(self):
        lines = self.out.read_bytes().split(b"\n")[:-1] if self.out.exists() else []
        return [json.loads(line)["text"] for line in lines]

    def wait_until(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition()


def send_until_taken(client, port, texts, is_over):
    while not is_over.is_set():
        with suppress(httpx.TransportError):
            posts = [{"id": text, "text": text} for text in texts]
            if send_posts(port, posts, client).status_code == 200:
                return texts
        time.sleep(0.02)
    return []


@pytest.mark.parametrize("listens", [False, True], ids=["cursors", "wal"])
def test_nothing_is_lost_or_repeated(tmp_path, listens):
    recorder, port, sent = Recorder(tmp_path), free_port(), []
    is_enough, is_over, chance = threading.Event(), threading.Event(), random.Random(1)

    def publish():
        with httpx.Client(timeout=60) as client:
            for turn in count():
                sky, wikis, own = ([f"{kind}{turn}.{n}" for n in range(5)] for kind in "bwh")
                bluesky.publish(map(post, sky))
                wiki.publish(map(change, wikis))
                sent.extend(sky + wikis)
                sent.extend(send_until_taken(client, port, own, is_over) if listens else [])
                if is_enough.wait(0.005):
                    return

    with Jetstream() as bluesky, EventStreams() as wiki, ThreadPoolExecutor(1) as pool:
        specs = [f"{bluesky.spec}?cursor=1", f"{wiki.spec}?since=1", *[f"listen:{port}"] * listens]
        publishing = pool.submit(publish)
        try:
            for _ in range(2):
                enough = len(sent) + 100
                with recorder.running(*specs):
                    recorder.wait_until(lambda: len(sent) > enough and bluesky.clients)  # noqa: B023
                    recorder.wait_until(recorder.texts)
                    bluesky.drop_connections()
                    time.sleep(chance.uniform(0.2, 0.6))
            with recorder.running(*specs):
                is_enough.set()
                recorder.wait_until(lambda: publishing.done() and {*recorder.texts()} >= {*sent})
        finally:
            is_enough.set()
            is_over.set()
    publishing.result()
    assert sorted(recorder.texts()) == sorted(sent)


def test_what_was_acknowledged_survives_and_a_run_with_no_feeds_drains_it(tmp_path):
    recorder, port = Recorder(tmp_path), free_port()
    with httpx.Client(timeout=60) as client, recorder.running(f"listen:{port}"):
        recorder.wait_until(lambda: is_listening(port))
        for text in "abcde":
            send_posts(port, {"text": text}, client).raise_for_status()
    with recorder.running() as process:
        assert process.wait(60) == 0
    assert recorder.texts() == list("abcde")
