"""One record at a time through an idle flow: into its standard input, and out of its output.

python -m benchmarks.latency

The peer is `cat`, which shows what the pipes alone cost. It needs Linux.
"""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles

import click

from benchmarks.measure import RAINBAND, check
from benchmarks.tables import Row, show_table
from rainband import Flow, agg
from rainband.connectors import read_lines, write_stdout

plain, keyed, columns = Flow("plain"), Flow("keyed"), Flow("columns")
plain.read(read_lines("-", follow=True)).map(str.strip).write(write_stdout())
by_length = keyed.read(read_lines("-", follow=True)).key_by(len)
by_length.stateful_map(lambda seen, line: ((seen or 0) + 1, line)).write(write_stdout())
counts = columns.read(read_lines("-", follow=True)).key_by("value").agg(lines=agg.count())
counts.map(lambda row: row["value"]).write(write_stdout())


@click.command(help=__doc__)
@click.option("--records", default=200, type=click.IntRange(2), help="How many are timed.")
@click.option("--idle-secs", default=15, type=click.IntRange(1), help="How long it is watched.")
def main(records: int, idle_secs: int) -> None:
    def row(label: str, command: Sequence[str]) -> Row:
        times, idle = _measure(command, records, idle_secs)
        return {
            "": label,
            "Median ms": f"{median(times):.2f}",
            "99th percentile ms": f"{quantiles(times, n=100)[-1]:.2f}",
            "Idle CPU": f"{idle:.1%}",
        }

    with tempfile.TemporaryDirectory() as state:
        commands = {
            "`cat`": ["cat"],
            "A map": [*RAINBAND, "run", f"{__file__}:plain", "--state", f"{state}/1"],
            "Keyed state": [*RAINBAND, "run", f"{__file__}:keyed", "--state", f"{state}/2"],
            "The same, 2 workers": [
                *RAINBAND,
                "run",
                f"{__file__}:keyed",
                "--state",
                f"{state}/3",
                "--workers=2",
            ],
            "`agg`": [*RAINBAND, "run", f"{__file__}:columns", "--state", f"{state}/4"],
        }
        show_table("latency", (row(*each) for each in commands.items()))


def _measure(command: Sequence[str], records: int, idle_secs: int) -> tuple[list[float], float]:
    pauses, times = random.Random(0), []
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdin
        assert job.stdout
        for number in range(records + 1):
            time.sleep(pauses.uniform(0.03, 0.07))
            began, line = time.perf_counter(), b"record %d\n" % number
            job.stdin.write(line)
            echo = job.stdout.read(len(line))
            times.append((time.perf_counter() - began) * 1000)
            check(echo == line, f"{command} gave {echo!r} for {line!r}")
        before = _cpu_secs(job.pid)
        time.sleep(idle_secs)
        idle = (_cpu_secs(job.pid) - before) / idle_secs
    return times[1:], idle  # The first record waited for start-up.


def _cpu_secs(pid: int) -> float:
    """Return the CPU time of a process and its children."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    own = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(_cpu_secs, map(int, children)))


if __name__ == "__main__":
    main()
