"""The embedded engine on several processes. The conformance suite runs on them too."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from threading import Thread

import pytest

from examples.word_count import WordCount
from rainband import (
    Bolt,
    CallError,
    ComponentError,
    Grouping,
    Job,
    RainbandError,
    Spout,
    Topology,
    UsageError,
    run,
)
from tests.engines.support import RAINBAND, TOPOLOGIES, Probe, command, wait_until
from tests.engines.topologies.lethal import LethalTopology
from tests.parts import Numbers, Relay, Sink, chain


class Faulty(Bolt):
    exit_on_exception = True

    def process(self, tup):
        exec(self.storm_conf["code"])


class FaultyTopology(Topology):
    numbers = Numbers.spec(args=[1])
    faulty = Faulty.spec(inputs=[numbers])


class Flood(Spout):
    outputs = ["sent_at"]
    left = 30_000

    def next_tuple(self):
        self.emit([time.time()])
        self.report_metric("last", time.time())
        self.left -= 1
        if not self.left:
            self.done()


class Trickle(Bolt):
    seen = 0

    def process_frame(self, tups):
        time.sleep(0.01)
        self.seen += len(tups)
        if self.seen <= 5000:
            self.report_metric("early", time.time())


class Zigzag(Topology):
    config = {"rainband.frame.size": 500}
    flood = Flood.spec()
    there = Relay.spec(inputs=[flood])
    back = Relay.spec(inputs=[there])
    trickle = Trickle.spec(inputs={back: Grouping.GLOBAL})


class ThreadCounter(Bolt):
    def process(self, tup):
        self.report_metric("threads", threading.active_count())


class FanIn(Topology):
    numbers = Numbers.spec(args=[5], par=3)
    counter = ThreadCounter.spec(inputs=[numbers])


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and b"Z" not in state


@contextmanager
def survivor(folder):
    stop = threading.Event()
    probe = Probe(stop=stop.is_set, settled=lambda: probe.latest("settled"))
    job = [*RAINBAND, "run", TOPOLOGIES / "survivor.py", "--workers=2", probe.option]
    with probe, subprocess.Popen(job, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len({pid for (pid,) in probe.received["pid"]}) == 2, "both workers")
            yield probe, process, stop
        finally:
            process.kill()


def test_word_count_is_the_same_on_three_workers(tmp_path):
    (book := tmp_path / "book.txt").write_text(
        "".join(f"w{n % 7} w{n % 91}\n" for n in range(10_000))
    )
    example = ["run", TOPOLOGIES.parents[2] / "examples" / "word_count.py", f"-opath={book}"]
    assert command(*example, "--workers=3").stdout == command(*example).stdout != ""
    assert run(WordCount, workers=2).counts == run(WordCount).counts


def test_backpressure_crosses_processes_to_a_spout_without_ids():
    report = run(Zigzag, workers=2)
    assert report.counts["trickle"].received == 30_000
    assert report.metrics["flood"][0]["last"] > report.metrics["trickle"][0]["early"]


def test_a_worker_has_no_thread_for_each_of_its_peers():
    few, many = (run(FanIn, workers=workers).metrics["counter"][0] for workers in (2, 4))
    assert few["threads"] == many["threads"]


def test_killed_workers_are_replaced_and_nothing_is_lost(tmp_path):
    with survivor(tmp_path) as (probe, process, stop):
        for pid in {pid for (pid,) in probe.received["pid"]}:
            os.kill(pid, signal.SIGKILL)
            target = probe.latest("emitted") + 200
            wait_until(lambda: probe.latest("settled") > target, "progress")  # noqa: B023
        stop.set()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].count("got signal 9") == 2
        kept = lambda: {n for frame in probe.received["kept"] for n in frame}  # noqa: E731
        wait_until(lambda: kept() == set(range(probe.latest("emitted"))), "every tuple", secs=5)
    assert process.returncode == 130


def test_no_worker_outlives_a_killed_parent(tmp_path):
    with survivor(tmp_path) as (probe, process, _):
        pids = {pid for (pid,) in probe.received["pid"]}
        assert all(map(is_alive, pids))
        process.kill()
        wait_until(lambda: not any(map(is_alive, pids)), "the workers to end", secs=20)


def test_an_error_in_a_worker_stops_the_job():
    with pytest.raises(ComponentError, match="Bolt 'faulty' raised ZeroDivisionError"):
        run(FaultyTopology, config={"code": "1 / 0"}, workers=2)


def test_a_worker_that_keeps_dying_stops_the_job():
    with pytest.raises(RainbandError, match=r"exited with 7\. Stopped"):
        run(FaultyTopology, config={"code": "import os; os._exit(7)"}, workers=2)


def test_workers_need_a_topology_that_they_can_import():
    with pytest.raises(UsageError, match="top level of a module"):
        run(chain(1, Sink), workers=2)


def test_a_call_that_dies_with_its_worker_fails_at_once():
    job = Job(LethalTopology, workers=2)
    (thread := Thread(target=job.run)).start()
    try:
        with pytest.raises(CallError, match="a worker died"):
            job.call("lethal", "die")
        assert job.call("lethal", "live") == "live"
    finally:
        job.stop()
        thread.join()
