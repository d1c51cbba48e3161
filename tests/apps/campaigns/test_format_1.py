"""States that the release of format 1 left when it was killed. See format_1/write.py."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.apps.campaigns.format_1.write import CASES, DAYS, FOLDER

KILLED_AT_A_WRITE = """
import os, sys
from rainband.cli import main
from rainband.state.sqlite import SqliteStore

prefix, write = sys.argv.pop(1), SqliteStore.write

def crashing(self, epoch, values, removed=()):
    write(self, epoch, values, removed)
    if any(name.startswith(prefix) for name in values):
        os._exit(9)

SqliteStore.write = crashing
main()
"""


@pytest.fixture
def command(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FOLDER / case, tmp_path, dirs_exist_ok=True)
    for day in DAYS:
        shutil.copy(FOLDER / day, tmp_path)
    return ["campaigns", *CASES[case][1], *DAYS, "--state=state", "--out=out.jsonl"]


def assert_resumed(done):
    assert Path("out.jsonl").read_bytes() == Path("unbroken.jsonl").read_bytes()
    assert "1,200 impressions so far" in done.stderr


def entry_names():
    with closing(sqlite3.connect("state/state.db")) as database:
        return [name for (name,) in database.execute("SELECT name FROM entries")]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tasks", [1, 3])
def test_a_state_resumes_to_the_result_of_an_unbroken_run(rainband, command, tasks):
    assert_resumed(rainband(*command, "-o", f"rainband.tasks={tasks}"))
    old = ("clicks/", "totals/values/", "sketches/values/", "impressions-by-click/")
    assert not [name for name in entry_names() if name.removeprefix("state/").startswith(old)]


@pytest.mark.parametrize("case", ["exact", "approximate-lateness"])
@pytest.mark.parametrize("written", ["state/", "manifest/"])
def test_a_crash_during_the_conversion_loses_nothing(rainband, command, written):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_A_WRITE, written, *command])
    assert killed.returncode == 9
    assert_resumed(rainband(*command))


@pytest.mark.parametrize("case", ["exact-windows"])
def test_a_refused_run_converts_nothing(rainband, command):
    before = entry_names()
    assert "--window = 1h" in rainband(*command, "--window=2h", status=2).stderr
    assert entry_names() == before
