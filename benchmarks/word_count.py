"""Word count with Rainband, Bytewax and Polars, as whole commands, on the same file.

python -m benchmarks.word_count FOLDER [LARGE_FOLDER]

Each folder has words.txt, and words.json with each word's true count.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks.measure import Cost, check, compare, measure, pinned_to

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("folder", type=_FOLDER)
@click.argument("large", type=_FOLDER, required=False)
@click.option("--rounds", default=3, type=click.IntRange(1), help="Report the median of so many.")
def main(folder: Path, large: Path | None, rounds: int) -> None:
    each_word = {
        "Bytewax, `stateful_map`": partial(_run, folder, "with_bytewax", "stateful_map"),
        "Rainband, core API": partial(_run, folder, "with_core"),
    }
    combining = {
        "Bytewax, explicit combiner": partial(_run, folder, "with_bytewax", "combiner"),
        "Rainband, Flow": partial(_run, folder, "with_flow", "1"),
        "Polars, in batch": partial(_run, folder, "with_polars"),
    }
    compare("word-count-each", each_word, rounds)
    compare("word-count-combined", combining, rounds)
    if large:
        scaling = {
            "Large, 1 worker": partial(_run, large, "with_flow", "1", cores=2),
            "Large, 2 workers": partial(_run, large, "with_flow", "2", cores=2),
        }
        compare("word-count-scaling", scaling, rounds)


def _run(folder: Path, program: str, *options: str, cores: int = 1) -> Cost:
    """`program` is a module of `word_counts`, which prints the counts as JSON."""
    command = [sys.executable, "-m", f"benchmarks.word_counts.{program}", *options]
    with tempfile.TemporaryDirectory() as scratch, pinned_to(cores):
        output = Path(scratch, "counts.json")
        cost = measure([*command, folder / "words.txt"], output, TMPDIR=scratch)
        counts = json.loads(output.read_text())
    check(counts == json.loads((folder / "words.json").read_text()), f"{program} miscounted")
    return cost


if __name__ == "__main__":
    main()
