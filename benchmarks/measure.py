"""Times whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

RAINBAND = (sys.executable, "-m", "rainband")


class Cost(NamedTuple):
    wall_secs: float
    cpu_secs: float
    peak_megabytes: float


def measure(command: Sequence[object], output: Path, **environment: str) -> Cost:
    """Run a command with its standard output in a file. It must succeed."""
    errors = output.with_suffix(".errors")
    with output.open("wb") as stdout, errors.open("wb") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_secs = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    check(not process.returncode, f"{command} failed:\n{errors.read_text()}")
    megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Cost(wall_secs, usage.ru_utime + usage.ru_stime, megabytes)


def check(holds: bool, complaint: str) -> None:
    if not holds:
        sys.exit(f"Wrong answer: {complaint}")
