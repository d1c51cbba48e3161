"""Compares `rainband sample` with `shuf -n`, and times it with more and more sources."""

import os
import random
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import click

from benchmarks.measure import RAINBAND, Cost, check, compare, measure
from benchmarks.tables import Row, show_table
from rainband.apps.sampling import Sampler
from rainband.apps.sampling.memory import open_memory
from rainband.apps.sampling.options import NAME
from rainband.apps.sampling.run import ENDED, SCHEMAS

SIZE, SEED = 1000, 1
_ROWS = 1_000_000
_WATCH_SECS = 0.01


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--line-bytes", default=80, type=click.IntRange(20), help="Their mean length.")
@click.option("--rounds", default=5, type=click.IntRange(1), help="Report the median of so many.")
def shuf(line_bytes: int, rounds: int) -> None:
    """A file of 500 MB, and one of 100 MB to show that memory does not grow."""
    with tempfile.TemporaryDirectory() as scratch:
        large, small, output = (Path(scratch, name) for name in ("500.txt", "100.txt", "out"))
        lengths = {large: _write(large, 500e6, line_bytes), small: _write(small, 100e6, line_bytes)}

        def with_shuf() -> Cost:
            cost = measure(["shuf", "-n", SIZE, large], output)
            check(len(set(_numbers_in(output))) == SIZE, "shuf gave too few lines")
            return cost

        def with_rainband(file: Path) -> Cost:
            cost = measure(_command([file]), output)
            check(_numbers_in(output) == _expected([lengths[file]]), "it is another sample")
            return cost

        contenders: dict[str, Callable[[], Cost]] = {
            f"`shuf -n {SIZE}`, 500 MB in {lengths[large]:,} lines": with_shuf,
            "`rainband sample`, 500 MB": partial(with_rainband, large),
            "`rainband sample`, 100 MB": partial(with_rainband, small),
        }
        compare("sampling-shuf", contenders, rounds)


@main.command()
@click.option("--storm", is_flag=True, help="On the cluster of `python -m servers.storm`.")
@click.option("--workers", default=2, type=click.IntRange(1), help="Processes, or Storm's workers.")
@click.option("--coordinators", "-m", default=[1, 4], multiple=True, help="Each is tried.")
@click.option("--files", "counts", default=[1, 2, 4, 8], type=click.IntRange(1, 8), multiple=True)
def sources(storm: bool, workers: int, coordinators: Sequence[int], counts: Sequence[int]) -> None:
    """1, 2, 4 and 8 files of a million rows, with a spout for each.

    Most of a command's time goes on starting its workers, so the work is also timed by itself.
    """
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Files travel to Storm by their paths from here.
        files = [Path(f"source-{n}.txt") for n in range(max(counts))]
        for number, file in enumerate(files):
            file.write_text("".join(f"{n} of source {number}\n" for n in range(_ROWS)))

        def row(length: int) -> Row:
            cells: dict[str, object] = {"Sources": length}
            for tasks in coordinators:
                options = [f"--workers={workers}", f"--coordinators={tasks}"]
                wall_secs, work_secs = _sample(files[:length], options, storm)
                cells[f"`--coordinators {tasks}`"] = f"{length * _ROWS / work_secs / 1e6:.2f}"
            return cells | {"Seconds to start and end": f"{wall_secs - work_secs:.1f}"}

        show_table("sampling-on-storm" if storm else "sampling-sources", map(row, counts))


def _sample(files: Sequence[Path], options: list[str], storm: bool) -> tuple[float, float]:
    """Return the seconds that the command took, and those of its work."""
    if storm:
        state = f"{os.environ['RAINBAND_REDIS']}?name={secrets.token_hex(4)}"
        options = [*options, f"--storm={os.environ['RAINBAND_STORM']}"]
    else:
        state = tempfile.mkdtemp(dir=Path.cwd())
    with _watching(state, len(files)) as moments:
        cost = measure([*_command(files), *options, f"--state={state}"], output := Path("out"))
    check(_numbers_in(output) == _expected([_ROWS] * len(files)), "it is another sample")
    return cost.wall_secs, moments[-1] - moments[0] + _WATCH_SECS


@contextmanager
def _watching(state: str, spouts: int) -> Iterator[list[float]]:
    """Yield the times from the first row that a spout reads until the last row is acked."""
    moments, is_over = list[float](), threading.Event()

    def watch() -> None:
        while not is_over.wait(_WATCH_SECS):
            if memory.get_metadata(SCHEMAS):
                moments.append(time.perf_counter())
                if len(memory.get_metadata(ENDED)) == spouts:
                    return

    with closing(open_memory(state, NAME)) as memory:
        (watcher := threading.Thread(target=watch)).start()
        try:
            yield moments
        finally:
            is_over.set()
            watcher.join()


def _command(files: Sequence[Path]) -> list[object]:
    return [*RAINBAND, "sample", *files, f"--size={SIZE}", f"--seed={SEED}"]


def _write(path: Path, size_bytes: float, line_bytes: int) -> int:
    """Write lines that each begin with their number, and return how many there are."""
    chance, numbers = random.Random(0), count()
    tails = ["x" * chance.randint(0, 2 * (line_bytes - 9)) for _ in range(10_000)]
    with path.open("w") as file:
        while file.tell() < size_bytes:
            file.writelines(f"{next(numbers)} {tail}\n" for tail in tails)
    return next(numbers)


def _numbers_in(output: Path) -> list[int]:
    return [int(line.split()[0]) for line in output.read_text().splitlines()]


def _expected(lengths: Sequence[int]) -> list[int]:
    sampler = Sampler(SIZE, seed=SEED)
    for number, length in enumerate(lengths):
        sampler.add(range(length), source=str(number))
    return sampler.samples()[0].rows


if __name__ == "__main__":
    main()
