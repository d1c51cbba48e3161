"""The real command, on a state in a folder."""

import json
import os
import resource
import signal
import subprocess
import sys
from itertools import count

import pytest

from tests.engines.support import command, wait_until
from tests.flow.ledger import PROGRAM, Ledger, kill_again_and_again, workers_of

SLOWLY = ("-o", "rainband.checkpoint.secs=0.05", "-o", "rainband.batch.size=200")


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


def test_kills_lose_and_repeat_nothing(tmp_path):
    kills, names = int(os.environ.get("RAINBAND_KILLS", 8)), map(str, count())
    midway = kill_again_and_again(lambda: Ledger(tmp_path / next(names)), kills)
    assert midway >= kills / 2


def test_a_later_run_takes_new_files_with_another_number_of_workers(ledger):
    for workers in (3, 1, 2):
        ledger.add(500)
        ledger.run(f"--workers={workers}")
        ledger.check()
    ledger.run()
    ledger.check()


def test_a_program_can_run_its_own_flow_on_workers(ledger):
    ledger.add(100)
    subprocess.run([sys.executable, PROGRAM], cwd=ledger.folder, check=True)
    ledger.check()


def test_the_summary_has_each_dead_letter_once(ledger):
    ledger.add(100, bad_every=50)
    assert "2 records went to the dead letters" in ledger.run(status=1)
    assert "dead letters" not in ledger.run()
    ledger.check()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker_is_replaced(ledger, victim):
    ledger.add(8000)
    with ledger.started("--workers=2", *SLOWLY, PAUSE_SECS="0.01") as process:
        ledger.await_rows()
        os.kill(workers_of(process)[victim], signal.SIGKILL)
        assert "got signal 9" in process.communicate()[1]
        assert process.returncode == 0
    ledger.check()


def test_workers_may_die_often_while_the_flow_gets_on(ledger):
    ledger.add(40_000)
    with ledger.started("--workers=2", *SLOWLY, PAUSE_SECS="0.01") as process:
        for death in range(7):
            wait_until(lambda: len(workers_of(process)) == 2, "the workers")
            os.kill(workers_of(process)[death % 2], signal.SIGKILL)
            ledger.await_rows(len(ledger.rows()) + 1000)
        assert process.poll() is None
    ledger.run()
    ledger.check()


def test_a_record_that_kills_its_worker_stops_the_job(rainband, tmp_path):
    (tmp_path / "deadly.py").write_text(
        "import os\nfrom rainband import Flow\nfrom rainband.connectors import *\n"
        "flow = Flow('deadly')\n"
        "flow.read(read_values([7])).map(os._exit).write(write_lines('out.txt'))\n"
    )
    assert "5 deaths" in rainband("run", "deadly.py", "--workers=2", status=1).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_saves_what_was_read(ledger, workers):
    def ask(*key):
        return json.loads(command("call", "payments", *key).stdout)

    ledger.add(300)
    options = f"--workers={workers}", "-o", "rainband.checkpoint.secs=1000"
    with ledger.started(*options, FOLLOW="1") as process:
        ledger.await_rows()
        wait_until(lambda: sum(entry["value"] for entry in ask()) == 300, "all the counts")
        assert ask(0) == 3
        assert len(ledger.rows()) < 300
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
        assert process.returncode == 130
    ledger.check()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_state_in_use_is_refused(ledger, workers):
    ledger.add(100)
    with ledger.started(FOLLOW="1"):
        ledger.await_rows()
        assert ledger.run(f"--workers={workers}", status=2).count("Another run is using") == 1
        ledger.add(100)
        ledger.await_rows(200)
        wait_until(lambda: len(ledger.rows("counts.csv")) > 60, "the counts")


def test_a_replaced_input_is_refused(ledger):
    ledger.add(100)
    ledger.run()
    (ledger.folder / "payments-0.jsonl").write_text('{"id": 0, "account": 1, "amount": 1}\n' * 200)
    assert "payments-0.jsonl" in ledger.run(status=2)
    ledger.check()


@pytest.mark.parametrize("room", [100_000, 600_000])
def test_a_full_disk_stops_the_job_and_loses_nothing(ledger, room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    ledger.add(30_000)
    errors = ledger.run(*SLOWLY, status=1, preexec_fn=limit_files)
    assert "disk" in errors or "could not be written" in errors
    ledger.run()
    ledger.check()


def test_a_temporary_state_is_removed(ledger, rainband, monkeypatch):
    ledger.add(10)
    (temporary := ledger.folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    rainband("run", PROGRAM)
    ledger.check()
    assert list(temporary.iterdir()) == []


def test_a_topology_has_no_state(rainband):
    example = PROGRAM.parents[3] / "examples" / "word_count.py"
    assert "Only a Flow" in rainband("run", example, "--state=state", status=2).stderr


def test_ctrl_c_on_bounded_input_says_how_to_go_on(ledger):
    ledger.add(8000)
    with ledger.started(*SLOWLY, PAUSE_SECS="0.01") as process:
        ledger.await_rows()
        process.send_signal(signal.SIGINT)
        assert "Run it again" in process.communicate()[1]
    ledger.run()
    ledger.check()
