import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rainband import Bolt, Job, Topology
from rainband.connectors.feeds import FeedSpout, read_bluesky, read_http_posts
from rainband.core.errors import UsageError
from servers.feeds import Jetstream
from servers.feeds.jetstream import post
from tests.brokers import free_port, is_listening, send_posts, wait_until
from tests.connectors.feeds.harness import numbered
from tests.engines.support import running


def job_of(folder, source, handle, state=None, par=1):
    class Handle(Bolt):
        auto_ack = False

        def process(self, tup):
            handle(self, tup, tup.values.event.text)

    class Reading(Topology):
        posts = FeedSpout.spec(args=[source, state], par=par)
        handled = Handle.spec(inputs=[posts])

    config = {"topology.message.timeout.secs": 1}
    return Job(Reading, dead_letters=folder / "letters.jsonl", config=config)


def test_a_restart_goes_on_from_before_the_first_post_that_was_not_acked(tmp_path):
    texts, withheld = [], {"post 7"}

    def handle(bolt, tup, text):
        texts.append(text)
        if text not in withheld:
            bolt.ack(tup)

    with Jetstream() as server:

        def job():
            source = read_bluesky(f"{server.url}?cursor=1")
            return job_of(tmp_path, source, handle, str(tmp_path / "state"))

        server.publish(map(post, numbered(0, 5)))
        with running(job()):
            wait_until(lambda: "post 4" in texts)
        with running(job()):
            for begin in (5, 10):
                server.publish(map(post, numbered(begin, begin + 5)))
                wait_until(lambda last=begin + 4: f"post {last}" in texts)
        texts.clear()
        withheld.clear()
        with running(job()):
            wait_until(lambda: "post 14" in texts)
    assert set(numbered(7, 15)) <= set(texts) <= set(numbered(5, 15))


def test_a_sender_is_answered_once_its_post_is_processed(tmp_path):
    port, has_come, may_ack = free_port(), threading.Event(), threading.Event()

    def handle(bolt, tup, text):
        has_come.set()
        may_ack.wait(60)
        bolt.ack(tup)

    with running(job_of(tmp_path, read_http_posts(port), handle)), ThreadPoolExecutor(1) as pool:
        wait_until(lambda: is_listening(port))
        answer = pool.submit(send_posts, port, {"text": "one"})
        assert has_come.wait(60)
        is_early = answer.done()
        may_ack.set()
        assert (is_early, answer.result().status_code) == (False, 200)


def test_two_tasks_are_refused(tmp_path):
    with pytest.raises(UsageError, match="par=1"):
        job_of(tmp_path, read_http_posts(free_port()), print, par=2).run()
