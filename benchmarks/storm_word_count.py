"""Word count on Storm, with Rainband's components and with pystorm's, and then embedded.

python -m servers.storm python -m benchmarks.storm_word_count
"""

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

import rainband
from benchmarks.measure import check
from benchmarks.tables import show_table
from benchmarks.word_counts import on_storm
from benchmarks.word_counts.workload import FOLDER_KEY, WARM_UP_SHARE, make_lines
from rainband.engines.storm import Cluster

PYSTORM_SHARE = 20
"""pystorm gets one line in this many, so that its run takes about as long."""
_PATIENCE_SECS = 600


@click.command(help=__doc__)
@click.option("--lines", "count", default=500_000, show_default=True)
def main(count: int) -> None:
    lines = make_lines(count)
    rates = {
        "pystorm on Storm": _words_per_sec(lines[: count // PYSTORM_SHARE], "WithPystorm"),
        "Rainband on Storm": _words_per_sec(lines, "WithRainband"),
        "Rainband embedded, one core": _words_per_sec(lines, None),
    }
    rows = (
        {"": label, "Words/s": f"{rate:,.0f}", "Speed": f"{rate / rates['pystorm on Storm']:.1f}×"}
        for label, rate in rates.items()
    )
    show_table("storm-word-count", rows)


def _words_per_sec(lines: Sequence[str], topology: str | None) -> float:
    with tempfile.TemporaryDirectory(dir=os.environ["RAINBAND_CLUSTER"]) as name:
        folder = Path(name)
        (folder / "lines.txt").write_text("\n".join(lines))
        if topology:
            _run_on_storm(topology, folder)
        else:
            rainband.run(on_storm.WithRainband, config={FOLDER_KEY: name})
        counts: Counter[str] = Counter()
        for note in folder.glob("counts-*.json"):
            counts.update(json.loads(note.read_text()))
        expected = Counter(word for line in lines for word in line.split())
        check(counts == expected, f"{topology} counted {counts.total():,} of {expected.total():,}")
        timed_words = sum(len(line.split()) for line in lines[int(WARM_UP_SHARE * len(lines)) :])
        return timed_words / float((folder / "secs.json").read_text())


def _run_on_storm(topology: str, folder: Path) -> None:
    cluster = Cluster(os.environ["RAINBAND_STORM"])
    config = {FOLDER_KEY: str(folder), "topology.workers": 2}
    name = cluster.submit(f"{on_storm.__file__}:{topology}", config=config)
    deadline = time.monotonic() + _PATIENCE_SECS
    while len(list(folder.glob("counts-*.json"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.2)
    cluster.kill(name, wait=0)


if __name__ == "__main__":
    main()
