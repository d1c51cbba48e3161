"""Scores the command's alerts against lists of real events, with an independent scorer.

python -m benchmarks.events congress_500k.jsonl.zst trec_mb_2011.jsonl.gz

For DATA/streams/NAME.jsonl.gz, the events are in DATA/events/NAME.json, and the scorer is
DATA/../tools/score_events.py.
"""

import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import click

from benchmarks.measure import RAINBAND
from benchmarks.tables import Row, show_table


@click.command(help=__doc__)
@click.argument("streams", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--sensitivity", "sensitivities", multiple=True, default=[1.0, 0.5, 2.0])
def main(streams: list[Path], sensitivities: list[float]) -> None:
    show_table("events", (_row(*each) for each in product(streams, sensitivities)))


def score_alerts(stream: Path, alerts: Path) -> dict[str, float]:
    data = stream.resolve().parents[1]
    events = data / "events" / f"{_name_of(stream)}.json"
    scorer = [sys.executable, str(data.parent / "tools" / "score_events.py")]
    return dict(json.loads(subprocess.check_output([*scorer, events, stream, alerts])))


def _row(stream: Path, sensitivity: float) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        alerts = Path(folder, "alerts.jsonl")
        options = [f"--alerts={alerts}", f"--sensitivity={sensitivity}"]
        subprocess.run([*RAINBAND, "stories", stream, *options], capture_output=True, check=True)
        scores = score_alerts(stream, alerts)
    return {
        "Data": f"`{_name_of(stream)}`",
        "`--sensitivity`": f"{sensitivity:g}",
        "Events": int(scores["events"]),
        "Alerted": f"{scores['alerted']:.0%}",
        "By the tenth author": f"{scores['early']:.0%}",
        "Right first post": f"{scores['right_first']:.0%}",
        "Alerts per 10,000 posts": f"{scores['per_10k']:.1f}",
    }


def _name_of(stream: Path) -> str:
    return stream.name.partition(".")[0]


if __name__ == "__main__":
    main()
