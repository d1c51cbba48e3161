import json
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examples.running_count import RunningCount
from rainband import (
    Bolt,
    CallError,
    ComponentError,
    JavaSpout,
    Job,
    RainbandError,
    UsageError,
    call,
    run,
)
from tests.parts import Numbers, Relay, Sink, chain, topology


class Unlucky(Bolt):
    def process(self, tup):
        if np.all(tup.values.n == 13):
            raise KeyError("thirteen")


class NoRetries(Numbers):
    max_fails = 0


def test_the_report_counts_tuples():
    report = run(chain(3000, Relay, Sink))
    assert report.counts["numbers"].acked == report.counts["sink"].received == 3000
    assert (report.dead_letters, report.stopped) == (0, False)


def test_dead_letters_are_added_to_a_private_file(tmp_path):
    class Widen(Relay):
        def process(self, tup):
            self.emit([np.full(2000, tup.values.n)])

    path = tmp_path / "dead.jsonl"
    for _ in range(2):
        assert run(chain(20, Widen, Unlucky, spout=NoRetries), dead_letters=path).dead_letters == 1
    first, _ = map(json.loads, path.read_text().splitlines())
    assert (first["component"], first["error"]) == ("unlucky", "KeyError: 'thirteen'")
    assert first["values"] == {"n": [13] * 2000}
    assert first["origins"][0]["values"] == {"n": 13}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_dead_letter_that_cannot_be_written_stops_the_job(tmp_path):
    (path := tmp_path / "dead.jsonl").symlink_to(tmp_path / "gone" / "dead.jsonl")
    with pytest.raises(RainbandError, match="could not be written"):
        run(chain(20, Relay, Unlucky, spout=NoRetries), dead_letters=path)
    with pytest.raises(RainbandError, match="is a folder"):
        run(chain(20, Relay, Unlucky, spout=NoRetries), dead_letters=tmp_path)


def test_sys_exit_in_a_bolt_is_not_success():
    class Quitter(Bolt):
        def process(self, tup):
            sys.exit()

    with pytest.raises(ComponentError, match="Bolt 'quitter' raised SystemExit"):
        run(chain(1, Relay, Quitter))


def test_stopping_gives_up_on_tuples_that_are_never_acked():
    class Mute(Bolt):
        auto_ack = False

        def process(self, tup):
            job.stop()

    job = Job(chain(1, Mute), config={"topology.message.timeout.secs": 0.05})
    assert job.run().stopped


def test_another_thread_can_stop_an_unbounded_job_which_then_drains():
    flowing = threading.Event()

    class Signal(Bolt):
        def process(self, tup):
            flowing.set()

    job = Job(chain(10**12, Signal))
    threading.Thread(target=lambda: flowing.wait() and job.stop()).start()
    report = job.run()
    assert report.stopped
    assert report.counts["numbers"].acked == report.counts["numbers"].emitted > 0


def test_components_are_closed_when_another_fails_to_start():
    closed = []

    class Broken(Relay):
        def initialize(self, storm_conf, context):
            raise OSError("no database")

    class Tidy(Sink):
        def close(self):
            closed.append(self.component_name)

    with pytest.raises(ComponentError, match="Bolt 'broken' raised OSError: no database"):
        run(chain(1, Broken, Tidy))
    assert closed == ["tidy"]


def test_a_job_answers_calls_until_it_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    job = Job(RunningCount)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(job.run)
        try:
            assert job.call("count", "snow") == call("count", "snow") == "0"
            (registration,) = tmp_path.glob("rainband/jobs/*")
            assert stat.S_IMODE(registration.stat().st_mode) == 0o600
            with pytest.raises(CallError, match="name a word to count"):
                call("count")
            for call_function in (job.call, call):
                with pytest.raises(UsageError, match="may each have 1,000,000 bytes"):
                    call_function("count", "é" * 500_001)
        finally:
            job.stop()
    assert running.result().dead_letters == 0
    with pytest.raises(CallError, match="has ended"):
        job.call("count", "snow")
    with pytest.raises(UsageError, match="No job on this machine"):
        call("count", "snow")


def test_a_java_component_needs_storm():
    with pytest.raises(UsageError, match="needs Storm"):
        Job(topology(words=JavaSpout.spec(full_class_name="a.B", outputs=["word"])))
