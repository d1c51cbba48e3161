"""Counts the rows that sites send to coordinators, and plots them against the stream's length.

python -m benchmarks.sampling_messages docs/sampling-messages.svg
"""

import math
import tempfile
from pathlib import Path
from statistics import mean

import click

from benchmarks.measure import check
from rainband import Job
from rainband.apps.sampling import job, launch
from rainband.apps.sampling.bolts import CANDIDATES
from rainband.apps.sampling.options import Options
from rainband.core.settings import BATCH_SIZE

SIZE, SOURCES, SEEDS = 100, 4, 5
_LENGTHS = [round(10 ** (half / 2) / SOURCES) * SOURCES for half in range(5, 13)]
_MOST = 2000


@click.command(help=__doc__)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
def main(picture: Path) -> None:
    print("| Rows | Messages | s (1 + log₂(n / s)) |\n|---|---|---|")
    messages = {}
    for rows in _LENGTHS:
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, f"{number}.txt") for number in range(SOURCES)]
            for file in files:
                file.write_bytes(b"row\n" * (rows // SOURCES))
            messages[rows] = mean(_count(files, rows, seed) for seed in range(SEEDS))
        print(f"| {rows:,} | {messages[rows]:,.0f} | {_theory(rows):,.0f} |", flush=True)
    picture.write_text(_plot(messages), "utf-8")


def _count(files: list[Path], rows: int, seed: int) -> int:
    """Blocks are small, so that the shared round does the work, and not a block's own."""
    options = Options(list(map(str, files)), SIZE, seed=seed, sites=SOURCES, coordinators=2)
    with launch.prepared(options, None) as run:
        metrics = Job(job.sampling, config=run.as_config() | {BATCH_SIZE: SIZE // 2}).run().metrics
    check(sum(task["rows"] for task in metrics["sources"]) == rows, "rows were not read")
    return sum(task.get(CANDIDATES, 0) for task in metrics["sites"])


def _theory(rows: int) -> float:
    return SIZE * (1 + math.log2(rows / SIZE))


def _plot(messages: dict[int, float]) -> str:
    def x(rows: int) -> str:
        return f"{80 + 125 * (math.log10(rows) - 2):.1f}"

    def y(sent: float) -> str:
        return f"{320 - 280 * sent / _MOST:.1f}"

    columns = (
        f'<path d="M{x(n)} 40v280" stroke="#ddd"/><text x="{x(n)}" y="338">{n:,}</text>'
        for n in (10**power for power in range(2, 7))
    )
    levels = (
        f'<path d="M80 {y(n)}h500" stroke="#ddd"/><text x="58" y="{y(n)}" dy="4">{n:,}</text>'
        for n in range(0, _MOST + 1, 500)
    )
    points = (
        f'<circle cx="{x(n)}" cy="{y(it)}" r="4" fill="#1c5fa8"/>' for n, it in messages.items()
    )
    marks, longest = "\n".join([*columns, *levels, *points]), max(messages)
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 630 375" font-family="sans-serif"
 font-size="12" text-anchor="middle">
<rect width="630" height="375" fill="white"/>
{marks}
<path d="M{x(SIZE)} {y(SIZE)}L{x(longest)} {y(_theory(longest))}" stroke="#c8401e"/>
<text x="330" y="24" font-size="15">Messages for a sample of s = {SIZE}</text>
<text x="180" y="68" fill="#1c5fa8">Measured, mean of {SEEDS} seeds</text>
<text x="180" y="88" fill="#c8401e">s (1 + log₂(n / s))</text>
<text x="330" y="362">Rows in the stream, n</text>
<text transform="translate(20 180) rotate(-90)">Rows sent to coordinators</text>
</svg>
"""


if __name__ == "__main__":
    main()
