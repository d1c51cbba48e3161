"""What only Storm has: shipping code, management, other languages, and daemons to kill."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from rainband import CallError, ComponentError
from rainband.engines.storm import Cluster
from rainband.engines.storm.drpc import DrpcDispatcher, DrpcServer, execute
from rainband.engines.storm.nimbus import Nimbus
from rainband.engines.storm.thrift import Address
from tests.engines.support import (
    TOPOLOGIES,
    Probe,
    cluster_folder,
    command,
    parent_of,
    stats,
    submitted,
    wait_until,
    worker_files,
)

pytestmark = pytest.mark.storm

SLOW_SECS = float(os.environ.get("RAINBAND_SLOW_SECS", "35"))
"""Longer than this cluster lets a silent process live."""

JOB = """
import six
from rainband import Bolt, Spout, Topology

class Once(Spout):
    outputs = ["n"]
    def next_tuple(self):
        self.emit([1], tup_id=1)
        self.done()

class Check(Bolt):
    def initialize(self, storm_conf, context):
        {code}
    def process(self, tup):
        pass

class Small(Topology):
    once = Once.spec()
    check = Check.spec(inputs=[once])
"""


def write_job(folder, code="pass"):
    (folder / "job.py").write_text(JOB.format(code=code))
    return folder / "job.py"


def names():
    return {topology["name"]: topology for topology in json.loads(command("list", "--json").stdout)}


def test_the_cluster_is_isolated_and_its_python_has_no_packages():
    assert "\neth" not in Path("/proc/net/route").read_text()
    assert ("lo", 1) in [(name, index) for index, name in socket.if_nameindex()]
    bare_python = cluster_folder() / "python" / "bin" / "python3"
    for module in ("rainband", "numpy"):
        found = subprocess.run([bare_python, "-c", f"import {module}"], capture_output=True)
        assert b"ModuleNotFoundError" in found.stderr


def test_unruly_code_takes_no_worker_down(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "today.txt").write_text("rain")
    for unsent in ("notes/.env", ".env", "unused.py"):
        (tmp_path / unsent).write_text("hunter2 = 1")
    probe = Probe(**{"quitter started": lambda: len(probe.received["quitter started"])})
    paths = json.dumps([str(tmp_path), __file__])
    options = [f"-oslow={SLOW_SECS}", f"-opaths={paths}", "-opassword=swordfish", "--file=notes"]
    with probe, submitted("unruly.py", "unruly", probe.option, *options, cwd=tmp_path):
        before = stats("unruly")
        assert probe.wait_for("look") == [[[False, False], False, "rain"]]
        (first_pid,), (second_pid,) = probe.wait_for("quitter started", 2)
        assert first_pid == second_pid
        assert sorted(probe.wait_for("few acked", 3)) == [[1], [2], [3]]
        time.sleep(SLOW_SECS / 2)
        midway = stats("unruly")
        wait_until(lambda: len(probe.received["patient acked"]) == 3, "a slow ack", 60 + SLOW_SECS)

        after = stats("unruly")
        for name in before:
            assert after[name]["tasks"][0]["pid"] == before[name]["tasks"][0]["pid"]
        assert after["noisy"]["tuples"]["dead_letters"] >= 3
        (dead_letters,) = worker_files("unruly", "dead-letters-*.jsonl")
        assert "a tuple may have up to 8 MiB" in dead_letters.read_text()
        assert after["noisy"]["tasks"][0]["metrics"]["latest"] in (1, 2, 3)
        assert "SystemExit: 3" in after["quitter"]["errors"][0]["text"]
        assert any("xxxx" in log.read_text() for log in worker_files("unruly", "worker.log"))
        flooded = after["flood"]["tuples"]["emitted"] - midway["flood"]["tuples"]["emitted"]
        assert flooded < after["trickle"]["tuples"]["received"] + 100_000, "no backpressure"

        (jar,) = cluster_folder().glob("nimbus/blobs/*/data_unruly-*-stormjar.jar/data")
        with zipfile.ZipFile(jar) as code:
            assert not any(b"hunter2" in code.read(name) for name in code.namelist())
        with closing(Nimbus(Address("127.0.0.1", 6627), None)) as nimbus:
            shown = json.dumps(nimbus.topology_conf(topology := names()["unruly"]["id"]))
            (secret,) = {conf["rainband.secret"] for conf in nimbus.component_confs(topology)}
        for text in (shown, *(log.read_text() for log in worker_files("unruly", "*.log"))):
            assert "swordfish" not in text
            assert secret not in text


def test_java_and_shell_components():
    with Probe() as probe, submitted("mixed.py", "mixed", probe.option):
        assert sorted(probe.wait_for("acked", 3)) == [[0], [1], [2]]
        assert [2] in probe.wait_for("counts", 3)
        for n in (0, 2):
            assert ["RAIN", {"list": [0.1 + 0.2, n]}] in probe.wait_for("shell", 2)
        assert probe.wait_for("names")[0][0].isalpha()
        (file,) = worker_files("mixed", "dead-letters-*")
        assert json.loads(file.read_text())["values"]["word"] == "bad"
        assert "shell *" in command("stats", "mixed").stdout
        overview = Cluster(os.environ["RAINBAND_STORM"]).monitor("mixed").overview()
        shell = next(component for component in overview.components if component.name == "shell")
        assert shell.inputs
        assert {task.busy for task in shell.tasks} == {None}
        assert overview.dead_letters[0].record["word"] == "bad"


@pytest.mark.parametrize("settle", [DrpcDispatcher.answer, DrpcDispatcher.refuse])
def test_a_caller_never_takes_the_outcome_of_an_earlier_call_with_its_number(settle):
    callers, tasks = ([DrpcServer(Address("127.0.0.1", port), None)] for port in (3772, 3773))
    with ThreadPoolExecutor() as pool, closing(DrpcDispatcher(tasks)) as calls:

        def ask():
            answer = pool.submit(execute, callers, "balance", "", 60)
            return answer, wait_until(lambda: calls.take("balance"), "the call").request

        (first, earlier), (second, later) = ask(), ask()
        calls.answer(earlier, "Ann's")
        assert first.result() == "Ann's"
        # A server that had restarted could have given both calls the same number.
        server, _, fetched_at, tag = earlier.split("/")
        settle(calls, f"{server}/{later.split('/')[1]}/{fetched_at}/{tag}", "Ann's")
        with pytest.raises(CallError, match="mistook it for an earlier one"):
            second.result()


@pytest.mark.long
def test_a_call_that_dies_with_its_worker_fails_once_the_worker_is_back():
    cluster = Cluster(os.environ["RAINBAND_STORM"])
    with submitted("lethal.py", "lethal"):
        with pytest.raises(CallError, match="a worker died"):
            cluster.call("lethal", "die", timeout=300)
        assert cluster.call("lethal", "live") == "live"


def test_every_tuple_survives_every_death():
    stop = threading.Event()
    probe = Probe(stop=stop.is_set, settled=lambda: probe.latest("settled"))

    def await_progress(after):
        target = probe.latest("emitted") + 500
        wait_until(lambda: probe.latest("settled") > target, f"progress after {after}")

    def pid_of(component):
        return wait_until(lambda: stats("survivor")[component]["tasks"][0].get("pid"), "a pid")

    def kill_daemon(name):
        (cluster_folder() / f"{name}.down").touch()
        os.kill(int((cluster_folder() / f"{name}.pid").read_text()), signal.SIGKILL)

    with probe, submitted("survivor.py", "survivor", probe.option):
        await_progress("the start")
        os.kill(pid_of("relay"), signal.SIGKILL)
        await_progress("a task's death")
        os.kill(parent_of(pid_of("queue")), signal.SIGKILL)
        await_progress("a worker's death")

        workers = {
            task["worker"]: task["pid"] for c in stats("survivor").values() for task in c["tasks"]
        }
        number = max(workers)[-2]  # Supervisor 2 has the ports 672x.
        doomed = [parent_of(pid) for worker, pid in workers.items() if worker[-2] == number]
        kill_daemon(f"supervisor{number}")
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        await_progress("a Supervisor's death")
        (cluster_folder() / f"supervisor{number}.down").unlink()

        kill_daemon("nimbus")
        await_progress("Nimbus's death")
        assert "Nimbus did not answer" in command("list", status=1).stderr
        (cluster_folder() / "nimbus.down").unlink()
        listing = [sys.executable, "-m", "rainband", "list"]
        wait_until(
            lambda: b"active" in subprocess.run(listing, capture_output=True).stdout, "Nimbus"
        )
        # Nimbus lists topologies at once, but loads their assignments only when it is the leader.
        wait_until(lambda: names()["survivor"]["workers"], "Nimbus's election")

        command("rebalance", "survivor", "--workers=3", "--executors=relay=1")
        assert names()["survivor"]["workers"] == 3
        await_progress("a rebalance")

        command("deactivate", "survivor")
        wait_until(lambda: not stats("survivor")["queue"]["tuples"]["pending"], "a pause")
        assert names()["survivor"]["status"] == "INACTIVE"
        command("activate", "survivor")
        await_progress("a pause")

        stop.set()
        time.sleep(1)
        wait_until(lambda: probe.latest("settled") == probe.latest("emitted"), "the last ack")
        kept = {n for frame in probe.wait_for("kept") for n in frame}
        assert kept == set(range(probe.latest("emitted")))
    assert "survivor" not in names()


def test_tls_and_an_environment_that_is_uploaded_once(tmp_path):
    tls = cluster_folder() / "tls"
    trusting = ["--storm=tls://127.0.0.1:6626", f"--tls-ca={tls}/server.pem"]
    known = [*trusting, f"--tls-cert={tls}/client.pem", f"--tls-key={tls}/client.key"]
    assert "CERTIFICATE_VERIFY_FAILED" in command("list", trusting[0], status=1).stderr
    stranger = [*trusting, f"--tls-cert={tls}/server.pem", f"--tls-key={tls}/server.key"]
    assert "its certificates" in command("list", *stranger, status=1).stderr
    assert "needs tls://" in command("list", "--storm=127.0.0.1:6626", status=1).stderr

    first = command("submit", write_job(tmp_path), "--wait", *known)
    child = "import subprocess, sys; subprocess.check_call([sys.executable, '-c', 'import six'])"
    second = command("submit", write_job(tmp_path, child), "--wait", *known)
    assert "Uploading" in first.stderr
    assert "already has these packages" in second.stderr
    assert second.stdout.splitlines()[-1].split() == ["once", "1", "0", "1", "1", *"0000"]
    assert not names()


def test_slow_bolts_do_not_drown_in_timeouts():
    with submitted("slow.py", "slow"):
        wait_until(lambda: stats("slow")["numbers"]["tasks"][0].get("state") == "finished", "it")
        components = stats("slow")
    assert components["numbers"]["tuples"]["acked"] == 5000
    assert components["slow"]["tuples"]["received"] < 5000 * 1.5


def test_errors_lose_no_tuple_and_finish_nothing_falsely():
    with Probe() as probe, submitted("faulty.py", "faulty", probe.option):
        wait_until(lambda: stats("faulty")["total"]["errors"], "the error in finish")
        time.sleep(6)  # Long enough for a fresh instance to hear that its input is over.
        assert {n for (n,) in probe.received["seen"]} == set(range(20))
        assert probe.received["finishing"] == [[20]]
        with pytest.raises(ComponentError, match=r"ConnectionError|ZeroDivisionError"):
            Cluster(os.environ["RAINBAND_STORM"]).await_finish("faulty")


def test_an_interpreter_on_the_workers(tmp_path):
    venv = cluster_folder() / "their-python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "six.py").write_text("THEIRS = True")
    job = write_job(tmp_path, "assert six.THEIRS")
    assert "packages" not in command("submit", job, "--wait", f"--python={venv}/bin/python").stderr


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("open('missing.txt')", [], "Bolt 'check' raised FileNotFoundError"),
        pytest.param("pass", ["--python=python3"], "No module named 'six'", marks=pytest.mark.long),
        ("pass", ["--python=/no/python"], "no Python 3.11 or later as /no/python"),
    ],
)
def test_a_topology_that_cannot_start_shows_why_and_is_removed(tmp_path, code, options, message):
    stderr = command("submit", write_job(tmp_path, code), *options, status=1).stderr
    assert message in stderr
    assert "\tat org.apache" not in stderr
    assert not names()


@pytest.mark.parametrize("verb", ["stats", "kill", "activate", "deactivate", "rebalance"])
def test_an_unknown_topology_is_a_usage_error(verb):
    assert "no topology 'nothing'" in command(verb, "nothing", status=2).stderr


@pytest.mark.long
def test_the_benchmarks_short_form():
    benchmark = [sys.executable, "-m", "benchmarks.storm_word_count", "--lines=20000"]
    assert "pystorm" in subprocess.check_output(benchmark, text=True, cwd=TOPOLOGIES.parents[2])
