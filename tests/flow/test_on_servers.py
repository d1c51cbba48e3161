"""Flows with their state in a real Redis, and their input in a real Kafka, on both engines."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest
import redis

from rainband.engines.storm import Cluster
from tests.brokers import killed, unique_name
from tests.connectors.test_kafka import Topic
from tests.engines.support import (
    RAINBAND,
    command,
    overview_when,
    parent_of,
    stats,
    submitted,
    wait_until,
)
from tests.flow.ledger import PROGRAM, Ledger, kill_again_and_again


def new_state():
    return f"{os.environ['RAINBAND_REDIS']}?name={unique_name()}"


class Relay:
    def __init__(self, folder):
        self.topic, self.sent = Topic(partitions=3), 0
        self.name, self.file = self.topic.name, folder / "relay.py"
        self.redis = redis.from_url(os.environ["RAINBAND_REDIS"])
        code = PROGRAM.with_name("relay.py").read_text().replace("NAME", self.name)
        for server in ("KAFKA", "REDIS"):
            code = code.replace(server, os.environ[f"RAINBAND_{server}"])
        self.file.write_text(code)

    def send(self, more):
        self.topic.add(range(self.sent, self.sent + more))
        self.sent += more

    def has_loaded(self):
        with suppress(redis.ConnectionError):
            return self.redis.ping()
        return False

    def await_rows(self, least):
        wait_until(lambda: self.redis.xlen(f"{self.name}-rows") >= least, "rows", secs=240)

    def check(self):
        self.await_rows(self.sent)
        expected = {
            b"%d" % key: b"%d" % n for key, n in Counter(n % 50 for n in range(self.sent)).items()
        }
        wait_until(lambda: self.redis.hgetall(f"{self.name}-counts") == expected, "the counts")
        totals, numbers = Counter(), []
        for _, row in self.redis.xrange(f"{self.name}-rows"):
            numbers.append(number := int(row[b"number"]))
            totals[number % 50] += number
            assert int(row[b"total"]) == totals[number % 50]
        assert sorted(numbers) == list(range(self.sent))


@pytest.mark.servers
def test_kills_lose_and_repeat_nothing(tmp_path):
    names = map(str, count())
    assert kill_again_and_again(lambda: Ledger(tmp_path / next(names), new_state()), 4)


@pytest.mark.servers
def test_a_state_in_use_is_refused(tmp_path):
    ledger = Ledger(tmp_path, new_state())
    ledger.add(10)
    with ledger.started(FOLLOW="1"):
        ledger.await_rows()
        assert "Another run is using" in ledger.run(status=2)


@pytest.mark.servers
@pytest.mark.parametrize("workers", [1, 2])
def test_a_flow_waits_out_a_restart_of_its_store_and_of_its_broker(tmp_path, workers):
    relay = Relay(tmp_path)
    relay.send(3000)
    run = [*RAINBAND, "run", relay.file, "--state", new_state(), f"--workers={workers}"]
    said = tmp_path / "stderr"
    with said.open("w") as stderr, subprocess.Popen(run, cwd=tmp_path, stderr=stderr) as job:
        try:
            relay.await_rows(1)
            with killed("redis"):
                relay.send(500)  # An idle flow would not notice.
                wait_until(lambda: "Cannot reach Redis" in said.read_text(), "the warning")
            wait_until(relay.has_loaded, "Redis")
            if workers == 1:
                with killed("kafka"):
                    time.sleep(3)
            relay.send(500)
            relay.check()
        finally:
            job.terminate()
    assert job.returncode == 0


@pytest.mark.storm
def test_worker_kills_on_storm_lose_and_repeat_nothing(tmp_path):
    relay, patience = Relay(tmp_path), "--option=topology.message.timeout.secs=8"
    with submitted(relay.file, relay.name, "--state", new_state(), patience):
        monitor = Cluster(os.environ["RAINBAND_STORM"]).monitor(relay.name)
        for victim in ("coordinator", "3-count"):
            before = relay.sent
            relay.send(20_000)
            relay.await_rows(before + 1)
            monitor.overview()
            task = stats(relay.name)[victim]["tasks"][-1]
            os.kill(parent_of(task["pid"]), signal.SIGKILL)
            assert relay.redis.xlen(f"{relay.name}-rows") < relay.sent
            relay.check()
        assert command("call", f"{relay.name}-count", 7).stdout == f"{relay.sent // 50}\n"
        assert len(json.loads(command("call", f"{relay.name}-count").stdout)) == 50
        check_monitor(monitor, relay)
    assert monitor.overview().status == "ended"


def check_monitor(monitor, relay):
    seen = overview_when(
        monitor, lambda seen: seen.checkpoints and seen.checkpoints[-1].records == relay.sent
    )
    assert (seen.engine, seen.status, seen.workers) == ("storm", "running", 2)
    assert not seen.can_rescale
    parts = {component.name: component for component in seen.components}
    assert parts["count"].inputs == parts["stateful"].inputs == ["key_by"]
    assert parts["count"].received > 0
    assert all(task.busy is not None for task in parts["count"].tasks)
    assert any(checkpoint.size_bytes for checkpoint in seen.checkpoints)
    assert any("has restarted" in error.message for error in seen.errors)
    (panel,) = monitor.panels
    assert monitor.call(panel.function, "", 60) == "1"
    monitor.pause()
    overview_when(monitor, lambda seen: seen.status == "paused")
    monitor.resume()
    overview_when(monitor, lambda seen: seen.status == "running")


@pytest.mark.storm
def test_a_bounded_flow_brings_its_files_to_storm_and_its_results_back(tmp_path):
    ledger = Ledger(tmp_path, new_state())
    ledger.add(3000)
    submit = "submit", PROGRAM, "--workers=2"
    assert "--state redis://" in command(*submit, "--wait", cwd=tmp_path, status=2).stderr
    assert "--wait" in command(*submit, "--state", ledger.state, cwd=tmp_path, status=2).stderr
    command(*submit, "--wait", "--state", ledger.state, cwd=tmp_path)
    ledger.check()
    ledger.add(100)
    ledger.run()
    ledger.check()


LARGE_RECORD = """
from rainband import Flow
from rainband.connectors import read_values, write_jsonl

flow = Flow("large")
texts = flow.read(read_values([100 << 20])).map(lambda size: {"text": "x" * size})
texts.write(write_jsonl("o.jsonl"))
"""


@pytest.mark.storm
def test_a_batch_that_a_worker_could_not_hold_is_refused(tmp_path):
    (program := tmp_path / "large.py").write_text(LARGE_RECORD)
    heap = "topology.component.resources.onheap.memory.mb"
    options = "--state", new_state(), f"--option={heap}=64", "--wait"
    done = command("submit", program, *options, cwd=tmp_path, status=1)
    assert "too large for Storm's workers" in done.stderr
    assert f"raise {heap}" in done.stderr
