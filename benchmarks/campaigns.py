"""Compares `rainband campaigns` with Polars in batch and with Apache Pig in local mode."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks.measure import RAINBAND, Cost, check, compare, measure
from servers.pig import pig_command

Table = dict[str, list[int]]
Contender = Callable[[Path, Path], tuple[Cost, Table]]

_POLARS = """
import json, sys
import polars as pl
names = ["cookie", "campaign", "product", "click"]
rows = pl.scan_csv(sys.argv[1], has_header=False, separator=" ", new_columns=names)
clicks = pl.struct("cookie", "product").filter("click").n_unique()
table = rows.group_by("campaign").agg(clicks, pl.len()).collect()
print(json.dumps({campaign: counts for campaign, *counts in table.rows()}))
"""


def with_polars(clicks: Path, scratch: Path) -> tuple[Cost, Table]:
    cost = measure([sys.executable, "-c", _POLARS, clicks], output := scratch / "out")
    return cost, json.loads(output.read_text())


def with_rainband(clicks: Path, scratch: Path) -> tuple[Cost, Table]:
    command = [*RAINBAND, "campaigns", clicks, "--state", scratch / "state", "--out", "-"]
    cost = measure(command, output := scratch / "out")
    rows = map(json.loads, output.read_text().splitlines())
    return cost, {row["campaign"]: [row["clicks"], row["impressions"]] for row in rows}


def with_pig(clicks: Path, scratch: Path) -> tuple[Cost, Table]:
    script, folder = Path(__file__).with_suffix(".pig"), scratch / "table"
    command = pig_command(script, scratch, input=clicks.absolute(), output=folder)
    cost = measure(command, scratch / "out")
    lines = (line for part in folder.glob("part-*") for line in part.read_text().splitlines())
    return cost, {name: [int(hits), int(shown)] for name, hits, shown in map(str.split, lines)}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Report the median of so many.")
def main(folder: Path, rounds: int) -> None:
    contenders: dict[str, Contender] = {
        "Polars, in batch": with_polars,
        "`rainband campaigns`": with_rainband,
        "Apache Pig, local mode": with_pig,
    }
    runs = {label: partial(_run, each, folder) for label, each in contenders.items()}
    compare("campaigns", runs, rounds)


def _run(contender: Contender, folder: Path) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        cost, table = contender(folder / "clicks.txt", Path(scratch))
    check(table == json.loads((folder / "clicks.json").read_text()), f"{contender} miscounted")
    return cost


if __name__ == "__main__":
    main()
