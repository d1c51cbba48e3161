"""A running flow changes its number of workers."""

import importlib
import json
import multiprocessing
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rainband import Flow, Job, UsageError
from rainband.connectors import call_each, read_live, read_values, write_list
from tests.engines.support import overview_when, running
from tests.engines.topologies.watched import BAD_EVERY, KEYS, Chain, Checksum, sums, sums_config

pytestmark = pytest.mark.usefixtures("fast_status_polls")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def plain_rows(numbers):
    totals, model = Counter(), Checksum()
    for number in numbers:
        totals[number % KEYS] += number
        yield model.apply((number, totals[number % KEYS]))


def await_more_input(monitor):
    before = monitor.overview().components[0].acked
    return overview_when(
        monitor, lambda overview: overview.components[0].acked > before + 2 * BAD_EVERY
    )


@pytest.mark.parametrize("state", [None, "state"])
def test_from_one_worker_to_two_and_back_loses_and_repeats_nothing(tmp_path, state):
    monitor = (job := Job(sums, config=sums_config(tmp_path), state=state)).monitor()
    answers = []

    def keep_calling():
        while not (tmp_path / "hush").exists():
            answers.append(int(job.call(monitor.panels[0].function, 1)))

    with running(job) as run, ThreadPoolExecutor(1) as caller:
        calls = caller.submit(keep_calling)
        try:
            for workers in (2, 1):
                assert await_more_input(monitor).can_rescale
                job.rescale(workers)
                overview = await_more_input(monitor)
                assert (overview.status, overview.workers) == ("running", workers)
                assert (
                    len(overview.components[1].tasks)
                    == overview.components[1].parallelism
                    == workers
                )
        finally:
            (tmp_path / "hush").touch()
        calls.result()
        (tmp_path / "end").touch()
        report = run.result()

    read = monitor.overview().components[0].emitted
    good = [number for number in range(read) if number % BAD_EVERY]
    rows = [each["row"] for each in lines_of(tmp_path / "rows.jsonl")]
    assert rows == [*plain_rows(good), "concluded"]
    counts = {each["key"]: each["value"] for each in lines_of(tmp_path / "counts.jsonl")}
    assert counts == Counter(number % KEYS for number in good)
    dead_letters = [each["record"] for each in lines_of(report.dead_letter_file)]
    assert dead_letters == list(range(0, read, BAD_EVERY))
    assert (report.dead_letters, report.stopped) == (len(dead_letters), False)
    assert answers == sorted(answers)
    assert answers[-1] > answers[0]


def test_a_paused_flow_stays_paused_and_can_be_stopped(tmp_path):
    monitor = (job := Job(sums, config=sums_config(tmp_path), workers=2)).monitor()
    with running(job) as run:
        await_more_input(monitor)
        job.deactivate()
        job.rescale(1)
        before = monitor.overview()
        assert before.status == "paused"
        assert int(job.call(monitor.panels[0].function, 1)) > 0
    assert run.result().stopped
    assert monitor.overview().components[0].emitted == before.components[0].emitted
    assert [each.name for each in tmp_path.iterdir()] == ["sums.dead-letters.jsonl"]


SCRIPT = """
import threading, time
from rainband import Flow, Job, RainbandError
from rainband.connectors import write_jsonl
from tests.engines.topologies.watched import Numbers, Path

flow = Flow("unguarded")
flow.read(Numbers(Path("end"))).map(lambda n: time.sleep(0.0001) or {"n": n}).write(
    write_jsonl("rows.jsonl")
)
job = Job(flow)

def rescale():
    while not job.monitor().overview().checkpoints:
        time.sleep(0.01)
    try:
        job.rescale(2)
    except RainbandError as error:
        print(error)
    Path("end").touch()

threading.Thread(target=rescale, daemon=True).start()
job.run()
print(job.monitor().overview().components[0].emitted)
"""


def test_if_the_workers_cannot_start_the_job_goes_on_as_it_was(tmp_path, pytestconfig):
    root = f"import sys; sys.path.append({str(pytestconfig.rootpath)!r})"
    (tmp_path / "unguarded.py").write_text(root + SCRIPT)
    done = subprocess.run([sys.executable, "unguarded.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refusal, read = done.stdout.splitlines()
    assert "goes on with 1 worker" in refusal
    assert "__main__" in refusal
    assert [each["n"] for each in lines_of(tmp_path / "rows.jsonl")] == list(range(int(read)))


def flow_of(source, sink):
    flow = Flow("refused")
    flow.read(source).write(sink)
    flow.function("echo").reply()
    return flow


finished = flow_of(read_values([1]), call_each(str))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Chain, "Only a Flow"),
        (lambda: flow_of(read_live([1]), call_each(str)), "cannot be read again"),
        (lambda: flow_of(read_values([1]), write_list([])), "belongs to this process"),
        (lambda: flow_of(read_values([1]), call_each(str)), "top level"),
        (lambda: finished, "input has ended"),
    ],
)
def test_a_rescale_that_is_not_safe_is_refused(make, reason):
    monitor = (job := Job(make())).monitor()
    with running(job):
        overview_when(monitor, lambda overview: not overview.can_rescale)
        with pytest.raises(UsageError, match=reason):
            job.rescale(2)
        assert monitor.overview().status == "running"


def test_only_a_running_job_is_rescaled_and_to_a_sane_number():
    job = Job(finished)
    with pytest.raises(UsageError, match="running"):
        job.rescale(2)
    with pytest.raises(UsageError, match="1 to 256"):
        job.rescale(0)


EDITED = """
from rainband import Flow
from rainband.connectors import read_lines, write_lines

flow = Flow("edited")
flow.read(read_lines("in.txt", follow=True)).map(str.upper).write(write_lines("out.txt"))
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_no_worker_starts_on_edited_code(tmp_path, monkeypatch, workers):
    (program := tmp_path / f"edited_{workers}.py").write_text(EDITED)
    monkeypatch.syspath_prepend(tmp_path)
    job = Job(importlib.import_module(program.stem).flow, workers=workers)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(job.run)
        try:
            overview_when(job.monitor(), lambda overview: overview.can_rescale)
            program.write_text(EDITED)  # Saved again, unchanged.
            assert job.monitor().overview().can_rescale
            program.write_text(EDITED.replace("upper", "lower"))
            with pytest.raises(UsageError, match=f"{program.name} was changed"):
                job.rescale(3)
            if workers > 1:
                multiprocessing.active_children()[0].kill()
                assert f"{program.name} was changed" in str(run.exception(60))
        finally:
            job.stop()
