import os
import signal
from pathlib import Path

import pytest
import redis

from servers.feeds import Jetstream
from servers.feeds.jetstream import post
from tests.brokers import free_port, is_listening, send_posts, unique_name
from tests.connectors.feeds.harness import numbered
from tests.engines.support import parent_of, stats, submitted, wait_until

PROGRAM = Path(__file__).parent / "programs" / "on_storm.py"


@pytest.mark.storm
@pytest.mark.long
def test_feeds_lose_and_repeat_nothing_when_their_worker_is_killed(tmp_path):
    name, port, url = unique_name(), free_port(), os.environ["RAINBAND_REDIS"]
    options = "--state", f"{url}?name={name}", "--option=topology.message.timeout.secs=8"

    def send(text):
        wait_until(lambda: is_listening(port), "the endpoint", 300)
        answer = send_posts(port, {"text": text})
        answer.raise_for_status()

    with Jetstream() as server, redis.from_url(url) as client:
        code = PROGRAM.read_text().replace("SPECS", f"{server.spec}?cursor=1 listen:{port}")
        (file := tmp_path / "feeds.py").write_text(code.replace("REDIS", url).replace("NAME", name))
        server.publish(map(post, numbered(0, 500)))
        with submitted(file, name, *options):
            send("before")
            wait_until(lambda: client.xlen(name) > 500, "the first rows", 300)
            (task,) = stats(name)["coordinator"]["tasks"]
            send("just before")
            os.kill(parent_of(task["pid"]), signal.SIGKILL)
            server.publish(map(post, numbered(500, 1000)))
            wait_until(lambda: client.xlen(name) >= 1002, "all rows", 300)
            texts = [fields[b"text"].decode() for _, fields in client.xrange(name)]
    assert sorted(texts) == sorted(["before", "just before", *numbered(0, 1000)])
