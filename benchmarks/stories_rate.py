"""The steady rate of `rainband stories` with a full window.

python -m benchmarks.stories_rate POSTS...

The posts come in laps. The rate is that at which a long run gains on a short one, which only fills
the window: so starting and ending are left out, but reading and checking the order are not.
"""

import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks.laps import read_posts, write_laps
from benchmarks.measure import RAINBAND, check, measure
from benchmarks.tables import Row, show_table
from rainband.apps.stories.settings import WINDOW


@click.command(help=__doc__)
@click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--timed", default=1_000_000, help="How many posts follow those of the short run.")
@click.option("--rounds", default=3, help="Each rate is the median of this many.")
def main(inputs: list[Path], timed: int, rounds: int) -> None:
    show_table("stories-rate", [_row(path, timed, rounds) for path in inputs])


def _row(path: Path, timed: int, rounds: int) -> Row:
    posts = read_posts(path)
    with tempfile.TemporaryDirectory() as name:
        short, long = (Path(name, f"{count}.jsonl") for count in (WINDOW, WINDOW + timed))
        for stream in (short, long):
            write_laps(posts, int(stream.stem), stream)

        def rate(*, has_rows: bool) -> str:
            gaps = (_secs(long, has_rows) - _secs(short, has_rows) for _ in range(rounds))
            return f"{timed / median(gaps):,.0f}"

        return {
            "": f"`{path.name.partition('.')[0]}`",
            "Posts/s": rate(has_rows=False),
            "Posts/s with `--out`": rate(has_rows=True),
        }


def _secs(stream: Path, has_rows: bool) -> float:
    count, top, rows = int(stream.stem), stream.with_name("top"), stream.with_name("rows.jsonl")
    rows.unlink(missing_ok=True)
    cost = measure([*RAINBAND, "stories", stream, *["--out", rows] * has_rows], top)
    check(f"{count:,} posts in" in top.with_suffix(".errors").read_text(), "posts were not judged")
    check("10. " in top.read_text(), "ten stories were not found")
    if has_rows:
        with rows.open("rb") as file:
            check(sum(1 for _ in file) == count, "rows are missing")
    return cost.wall_secs


if __name__ == "__main__":
    main()
