"""What `rainband stories` gains from a second core, and pays for --state. All rows must agree.

python -m benchmarks.stories_scaling POSTS
"""

import hashlib
import shutil
import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks.measure import RAINBAND, Cost, check, compare, measure, pinned_to

CONTENDERS = {
    "One core": (1, []),
    "Two cores, `--workers 2`": (2, ["--workers=2"]),
    "Two cores, threads (the default)": (2, []),
    "One core, `--state`": (1, ["--state"]),
    "Two cores, `--workers 2 --state`": (2, ["--workers=2", "--state"]),
    "Two cores, threads, `--state`": (2, ["--state"]),
}


@click.command(help=__doc__)
@click.argument("posts", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=3, help="Each figure is the median of this many.")
def main(posts: Path, rounds: int) -> None:
    digests: set[str] = set()

    def run(cores: int, options: list[str]) -> Cost:
        rows, state = folder / "rows.jsonl", folder / "state"
        options = [f"--state={state}" if each == "--state" else each for each in options]
        with pinned_to(cores):
            cost = measure([*RAINBAND, "stories", posts, "--out", rows, *options], folder / "top")
        with rows.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").hexdigest())
        check(len(digests) == 1 and rows.stat().st_size > 0, f"{options} gave other rows")
        rows.unlink()
        shutil.rmtree(state, ignore_errors=True)
        return cost

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure([*RAINBAND, "stories", "--demo"], folder / "top")  # It compiles the detector.
        runs = {label: partial(run, *how) for label, how in CONTENDERS.items()}
        compare("stories-scaling", runs, rounds)


if __name__ == "__main__":
    main()
