import importlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from rainband import Flow, Job, UsageError
from rainband.connectors import call_each
from rainband.connectors.feeds import read_feeds
from tests.brokers import free_port, wait_until
from tests.connectors.feeds.test_killed import send_until_taken
from tests.engines.support import running

RECORDER = "tests.connectors.feeds.programs.recorder"


def test_posts_sent_during_a_rescale_come_once(tmp_path, monkeypatch):
    port, out, sent, is_over = free_port(), tmp_path / "rows.jsonl", [], threading.Event()
    monkeypatch.setenv("FEEDS", f"listen:{port}")
    monkeypatch.setenv("OUT", str(out))
    monkeypatch.delitem(sys.modules, RECORDER, raising=False)
    flow = importlib.import_module(RECORDER).flow

    def keep_sending():
        with httpx.Client(timeout=60) as client:
            for turn in count():
                sent.extend(send_until_taken(client, port, [f"post {turn}"], is_over))
                if is_over.is_set():
                    return

    def await_more():
        enough = len(sent) + 10
        wait_until(lambda: len(sent) > enough)

    job = Job(flow, state=tmp_path / "state", dead_letters=tmp_path / "letters.jsonl")
    with running(job), ThreadPoolExecutor(1) as pool:
        sending = pool.submit(keep_sending)
        try:
            for workers in (2, 1):
                await_more()
                job.rescale(workers)
            await_more()
        finally:
            is_over.set()
        sending.result()
        wait_until(lambda: out.read_text().count("\n") >= len(sent))
    assert sorted(json.loads(row)["text"] for row in out.read_text().splitlines()) == sorted(sent)


def test_mastodon_forbids_it_even_beside_a_feed_that_acknowledges(tmp_path):
    flow = Flow("mixed")
    flow.read(read_feeds(["listen:1", "mastodon:http://127.0.0.1:1"])).write(call_each(str))
    job = Job(flow, state=tmp_path / "state", dead_letters=tmp_path / "letters.jsonl")
    with pytest.raises(UsageError, match="cannot be read again"):
        job.rescale(2)
