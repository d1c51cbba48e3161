"""The scores that `rainband evaluate` gives each method on labelled posts.

python -m benchmarks.quality LABELLED...
"""

import json
import subprocess
from itertools import product
from pathlib import Path

import click

from benchmarks.measure import RAINBAND
from benchmarks.tables import Row, show_table


@click.command(help=__doc__)
@click.argument("labelled", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--method", "methods", multiple=True, default=["index", "semantic", "lsh"])
def main(labelled: list[Path], methods: list[str]) -> None:
    show_table("quality", (_row(posts, method) for posts, method in product(labelled, methods)))


def _row(posts: Path, method: str) -> Row:
    command = [*RAINBAND, "evaluate", str(posts), f"--method={method}", "--json"]
    scores = json.loads(subprocess.check_output(command))
    return {
        "Data": f"`{posts.name.partition('.')[0]}`",
        "Method": f"`{method}`",
        "C_min": f"{scores['c_min']:.3f}",
        "Cost of `first`": f"{scores['cost']:.3f}",
        "Story F1": f"{scores['f1']:.3f}",
    }


if __name__ == "__main__":
    main()
