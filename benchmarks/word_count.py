"""Word count with Rainband, Bytewax and Polars, as whole commands, on the same file.

python -m benchmarks.word_count FOLDER

FOLDER has words.txt, and words.json with each word's true count.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.measure import Cost, check, measure


class Contender(NamedTuple):
    label: str
    program: str
    """A module of `word_counts`. Given `options` and a file, it prints the counts as JSON."""
    options: Sequence[str] = ()
    cores: int = 1


CONTENDERS = (
    Contender("Bytewax, `stateful_map`", "with_bytewax", ["stateful_map"]),
    Contender("Rainband, core API", "with_core"),
    Contender("Bytewax, explicit combiner", "with_bytewax", ["combiner"]),
    Contender("Polars, in batch", "with_polars"),
)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Report the median of so many.")
def main(folder: Path, rounds: int) -> None:
    expected = json.loads((folder / "words.json").read_text())
    tries: dict[str, list[Cost]] = {each.label: [] for each in CONTENDERS}
    # Taking turns spreads a slow spell of the machine over all the contenders.
    for _ in range(rounds):
        for contender in CONTENDERS:
            tries[contender.label].append(_run(contender, folder / "words.txt", expected))
    costs = {label: Cost(*map(median, zip(*each, strict=True))) for label, each in tries.items()}

    words = sum(expected.values())
    print(
        "| | Seconds | CPU seconds | Words/s | Against the first | Peak MB |\n" + "|---" * 6 + "|"
    )
    for label, (wall, cpu, megabytes) in costs.items():
        ratio = costs[CONTENDERS[0].label].wall_secs / wall
        cells = f"{wall:.2f} | {cpu:.2f} | {words / wall:,.0f} | {ratio:.1f}× | {megabytes:,.0f}"
        print(f"| {label} | {cells} |")


def _run(contender: Contender, text: Path, expected: dict[str, int]) -> Cost:
    module = f"benchmarks.word_counts.{contender.program}"
    with tempfile.TemporaryDirectory() as name, _pinned_to(contender.cores):
        output = Path(name) / "counts.json"
        cost = measure([sys.executable, "-m", module, *contender.options, text], output)
        counts = json.loads(output.read_text())
    wrong = sum(counts.get(word) != expected.get(word) for word in counts.keys() | expected.keys())
    check(not wrong, f"{contender.label} miscounted {wrong:,} of {len(expected):,} words")
    return cost


@contextmanager
def _pinned_to(cores: int) -> Iterator[None]:
    """Commands that are started meanwhile inherit the limit."""
    if sys.platform != "linux":
        raise click.ClickException("Holding a command to its cores needs Linux.")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


if __name__ == "__main__":
    main()
