"""One topology and one set of expectations: on the embedded engine, on its workers and on Storm."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
from thriftpy2.thrift import TException

import rainband
from tests.engines.support import (
    RAINBAND,
    TOPOLOGIES,
    Probe,
    call_with_stock_client,
    command,
    stats,
    submitted,
    wait_until,
    worker_files,
)

TIMEOUT = "--option=topology.message.timeout.secs="
EVERY = list(range(200))


@contextmanager
def embedded(folder, workers, timeout_secs):
    with Probe(go=lambda: True) as probe, pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAINBAND_STORM", raising=False)
        patch.setenv("XDG_CACHE_HOME", str(folder))
        options = [probe.option, f"{TIMEOUT}{timeout_secs}", f"--workers={workers}"]
        run = [*RAINBAND, "run", TOPOLOGIES / "conformance.py", *options]
        with subprocess.Popen(run, cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                probe.wait_for("numbers acked")
                yield SimpleNamespace(
                    wait_for=probe.wait_for,
                    workers=workers,
                    storm=None,
                    dead_letter_files=lambda: list(folder.glob("*.dead-letters.jsonl")),
                )
            finally:
                process.kill()


@pytest.fixture(scope="module", params=[1, 2, pytest.param("storm", marks=pytest.mark.storm)])
def job(request, tmp_path_factory):
    if request.param != "storm":
        # A timeout would repeat tuples, so a busy machine must not cause one.
        with embedded(tmp_path_factory.mktemp("job"), request.param, timeout_secs=600) as running:
            yield running
        return
    go = threading.Event()
    with (
        Probe(go=go.is_set) as probe,
        submitted("conformance.py", "conformance", probe.option, f"{TIMEOUT}12"),
    ):
        go.set()
        yield SimpleNamespace(
            wait_for=probe.wait_for,
            workers=2,
            storm=os.environ["RAINBAND_STORM"],
            dead_letter_files=lambda: worker_files("conformance", "dead-letters-*"),
        )


def by_task(reports, stream="default"):
    return [[n for task, on, n, *_ in reports if (task, on) == (index, stream)] for index in (0, 1)]


def test_every_tuple_is_acked_once(job):
    assert sorted(n for n, _ in job.wait_for("numbers acked", 200)) == EVERY


@pytest.mark.parametrize("grouping", ["shuffle", "none"])
def test_shuffles(job, grouping):
    first, second = by_task(job.wait_for(grouping, 200))
    assert (len(first), sorted(first + second)) == (100, EVERY)


def test_fields(job):
    first, second = ({n % 10 for n in share} for share in by_task(job.wait_for("fields", 200)))
    assert first
    assert second == set(range(10)) - first


def test_all_keeps_order(job):
    assert by_task(job.wait_for("all", 400)) == [EVERY, EVERY]


def test_a_frame_of_megabytes_arrives_whole_and_in_order(job):
    assert job.wait_for("bulky", 5)[:5] == [[n, 500_000] for n in range(5)]


def test_global_and_named_streams(job):
    reports = job.wait_for("lowest", 300)
    assert (by_task(reports), by_task(reports, "odd")) == ([EVERY, []], [EVERY[1::2], []])


def test_direct(job):
    assert by_task(job.wait_for("direct", 200), "dealt") == [EVERY[::2], EVERY[1::2]]


def test_custom(job):
    assert by_task(job.wait_for("custom", 200)) == [EVERY[:150], EVERY[150:]]


def test_local_or_shuffle_stays_in_its_worker(job):
    assert sorted(job.wait_for("local", 200)) == [[n, True] for n in EVERY]


def test_any_value_arrives_unchanged(job):
    (first_worker, first), (second_worker, second) = (
        job.wait_for(f"values {n}")[0] for n in (0, 1)
    )
    assert (first, second) == (True, True)
    assert len({first_worker, second_worker}) == job.workers


def test_a_failure_replays_both_anchors(job):
    for spout in ("left", "right"):
        assert len(job.wait_for(f"{spout} acked")) == len(job.wait_for(f"{spout} failed")) == 1


def test_a_timeout_replays_a_tuple_and_fails_a_call(job, tmp_path):
    with (
        nullcontext(job) if job.storm else embedded(tmp_path, job.workers, 0.5) as short_timeout_job
    ):
        assert "timed out in the topology" in command("call", "shout", "hang", status=1).stderr
        assert len(short_timeout_job.wait_for("lost acked")) == 1
        assert short_timeout_job.wait_for("lost failed")[0] == [0]


def test_a_bad_tuple_alone_becomes_a_dead_letter(job):
    assert sorted(n for n, _ in job.wait_for("mixed acked", 50)) == EVERY[:50]
    assert {n for (n,) in job.wait_for("picky", 49)} == set(range(50)) - {13}
    assert job.wait_for("mixed failed") == [[13]] * 3
    (file,) = job.dead_letter_files()
    dead_letter = json.loads(file.read_text())
    assert (dead_letter["values"], dead_letter["error"]) == ({"n": 13}, "ValueError: unlucky")


def test_ticks_and_backpressure(job):
    assert max(pending for _, pending in job.wait_for("capped acked", 100)) == 20
    sizes = [size for (size,) in job.wait_for("batch")]
    assert sum(sizes) == 100
    assert 1 < max(sizes) <= 20


def test_calls_get_their_own_answers(job):
    words = [f"rain {n} é" for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda word: rainband.call("shout", word, storm=job.storm), words)
    assert list(answers) == [word.upper() for word in words]
    assert command("call", "shout", "json").stdout == '{"length": 4}\n'


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["raise"], "Bolt 'answer' raised KeyError: 'asked 1 time'"),
        (["silent"], "without calling reply()"),
        (["hang", "--timeout=0.5"], "no answer in 0.5 s"),
    ],
)
def test_a_failed_call_gives_its_cause(job, args, cause):
    assert cause in command("call", "shout", *args, status=1).stderr


def test_an_unknown_function_is_a_usage_error(job):
    assert "use one of ['shout']" in command("call", "whisper", status=2).stderr


@pytest.mark.storm
@pytest.mark.parametrize("job", ["storm"], indirect=True)
class TestOnStorm:
    def test_a_stock_thrift_client_can_call(self, job):
        assert call_with_stock_client("shout", "rain") == "RAIN"
        with pytest.raises(TException, match=r"msg=.Bolt 'answer' raised KeyError"):
            call_with_stock_client("shout", "raise")

    def test_bolts_finish_when_their_spouts_are_done(self, job):
        assert len(job.wait_for("finished", 14)) == 14

    def test_stats_count_tuples_and_nimbus_counts_frames(self, job):
        job.wait_for("mixed acked", 50)
        wait_until(lambda: stats("conformance")["picky"]["storm"]["failed"], "Nimbus's counters")
        components = stats("conformance")
        assert components["numbers"]["tuples"]["acked"] == 200
        assert 0 < components["numbers"]["storm"]["acked"] < 100
        assert components["picky"]["tuples"]["dead_letters"] == 1
        assert any(
            "ValueError: unlucky" in error["text"] for error in components["picky"]["errors"]
        )
        assert "unlucky" in command("stats", "conformance").stdout

    def test_names_and_functions_are_not_taken_twice(self, job):
        again = ["submit", TOPOLOGIES / "conformance.py", "--name"]
        assert "already running" in command(*again, "conformance", status=2).stderr
        assert "already has the function 'shout'" in command(*again, "other", status=2).stderr
