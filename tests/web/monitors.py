"""A fake monitor, a real job, and HTTP clients of their dashboards."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx

from rainband import UsageError
from rainband.core.settings import Panel
from rainband.engines.overview import (
    CheckpointSummary,
    ComponentSummary,
    Overview,
    SourceLag,
    TaskSummary,
)
from rainband.web import Dashboard

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
TOKEN = "a+token/for=tests&only#1"


class FakeMonitor:
    """Returns `current` as its overview. Each panel is answered by the function in `answers`."""

    def __init__(self, every_secs=0.02, **answers):
        self.answers, self.call_counts = answers, Counter()
        self.panels = [Panel(n, n.title(), "counter", f"f.{n}", every_secs) for n in answers]
        self.failure = None
        split = ComponentSummary(
            name="split", is_source=False, inputs=[], parallelism=2,
            tasks=[TaskSummary(1, 0.5), TaskSummary(2, None)], busy_secs=1.5,
            received=10, emitted=40, acked=9, failed=1, dead_letters=0,
            received_rate=1.0, emitted_rate=4.0, latency_secs=0.25,
        )  # fmt: skip
        self.current = Overview(
            "words", "embedded", "running", 3.0, 1, True, [split], "split",
            [SourceLag("feed", 2.5, None, "live", 1)], [CheckpointSummary(NOON, 7, 0.1, 500, 10)],
            [], [], {},
        )  # fmt: skip

    def overview(self):
        if self.failure:
            raise self.failure
        return self.current

    def call(self, function, args, timeout):
        name = function.removeprefix("f.")
        self.call_counts[name] += 1
        answer = self.answers[name](args)
        return answer if isinstance(answer, str) else json.dumps(answer)

    def pause(self):
        self.current.status = "paused"

    def resume(self):
        self.current.status = "running"

    def rescale(self, workers):
        if workers < 1:
            raise UsageError("Use 1 to 256 workers.")
        self.current.workers = workers


def client_of(address, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False)


@contextmanager
def served(monitor):
    with Dashboard(monitor, port=0) as board, client_of(board.address, board.token) as client:
        yield client


@contextmanager
def running(*args, folder):
    """Start the real command with `TOKEN`, and yield the address of its dashboard."""
    command = [sys.executable, "-m", "rainband", *map(str, args), "--ui-address", "0"]
    job = subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"RAINBAND_UI_TOKEN": TOKEN},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        stderr = ""
        while not (address := re.search(r"dashboard is at (\S+)", stderr)):
            line = job.stderr.readline()
            assert line, f"The command served no dashboard: {stderr}"
            stderr += line
        yield address[1]
    finally:
        job.terminate()
        job.communicate()


@contextmanager
def subscribed(client, **params):
    """Open the event stream, and yield an iterator of (event, data)."""

    def events(lines):
        for line in lines:
            data, blank = next(lines), next(lines)
            assert not blank
            yield line.removeprefix("event: "), json.loads(data.removeprefix("data: "))

    with client.stream("GET", "/api/events", params=params) as response:
        assert response.status_code == 200
        assert response.headers["content-type"].startswith("text/event-stream")
        yield events(response.iter_lines())
