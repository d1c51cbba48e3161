"""Wrote the states in this folder, with the release of format 1. Never regenerate them.

python -m tests.apps.campaigns.format_1.write SRC_OF_THAT_RELEASE

Each run reads Monday, and is killed at a checkpoint that has pre-committed rows. Its folder keeps
the state, the output so far, and the output of one unbroken run over both days.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.apps.saved_states.write import _anonymize_paths

FOLDER = Path(__file__).parent
DAYS = ["monday.csv", "tuesday.csv"]
CASES = {
    "exact": ("before", []),
    "approximate": ("after", ["--approximate"]),
    "exact-windows": ("after", ["--window=1h"]),
    "approximate-windows": ("before", ["--window=1h", "--approximate"]),
    "exact-lateness": ("before", ["--window=1h", "--lateness=10m"]),
    "approximate-lateness": ("after", ["--window=1h", "--lateness=10m", "--approximate"]),
}
"""Whether the run is killed before or after that checkpoint's commit, and its options."""

_FREQUENT_CHECKPOINTS = ["-o", "rainband.batch.size=150", "-o", "rainband.checkpoint.secs=0.000001"]
_CRASH_STATUS = 9
_CRASHING = f"""
import os, sys
from rainband.cli import main
from rainband.flow.runtime.journal import Journal

when, commit = sys.argv.pop(1), Journal.commit

def crashing(self, *args):
    has_rows = bool(self._store.names("out/rows-jsonl/"))
    if when == "after" or not has_rows:
        commit(self, *args)
    if has_rows:
        os._exit({_CRASH_STATUS})

Journal.commit = crashing
main()
"""


def write_days(folder):
    """The second window spans both days. In it, spring has too many clicks to count exactly."""
    rng, rows = random.Random(1), []
    for second in range(3000, 7800, 4):
        time = f"2024-03-04T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}Z"
        campaign = rng.choices(["spring", "été", "007"], [17, 2, 1])[0]
        click = campaign != "007" and rng.random() < 0.9
        rows.append(f"{time},{rng.randrange(500)},{campaign},{rng.choice('ab')},{click:d}\n")
    for day, own in zip(DAYS, (rows[:800], rows[800:]), strict=True):
        (folder / day).write_text("time,cookie,campaign,product,click\n" + "".join(own), "utf-8")


def write_state(source, when, options, target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()

        def run(*args):
            environment = os.environ | {"PYTHONPATH": source}
            return subprocess.run([sys.executable, *args], cwd=folder, env=environment).returncode

        write_days(folder)
        command = ["campaigns", *options]
        assert not run("-mrainband", *command, *DAYS, "--out=unbroken.jsonl")
        command += [DAYS[0], "--state=state", "--out=out.jsonl", *_FREQUENT_CHECKPOINTS]
        assert run("-c", _CRASHING, when, *command) == _CRASH_STATUS
        for unneeded in (*DAYS, "state/lock"):
            (folder / unneeded).unlink()
        _anonymize_paths(os.fsencode(folder), folder / "state" / "state.db")
        shutil.copytree(folder, target)


if __name__ == "__main__":
    write_days(FOLDER)
    for name, case in CASES.items():
        write_state(sys.argv[1], *case, FOLDER / name)
