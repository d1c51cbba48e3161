"""Plants each crisis in each background stream, one per run, and counts the alerts.

python -m benchmarks.alerts crisislex_t26.jsonl.gz twitter_sample_2019.jsonl.gz ...
"""

from collections import deque
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.planting import PLANTED, plant, read_crises, read_posts, starts
from benchmarks.tables import Row, show_table
from rainband.apps.stories import Alert, Post, Story, StoryDetector

WITHIN_POSTS = 20
_SHOWN_CHARACTERS = 120


class Run(NamedTuple):
    delays: list[int]
    """For each alert about the crisis, how many of its posts had come."""
    others: int
    background_posts: int

    @property
    def is_timely(self) -> bool:
        return bool(self.delays) and self.delays[0] <= WITHIN_POSTS


@click.command(help=__doc__)
@click.argument("labelled", type=click.Path(exists=True, path_type=Path))
@click.argument("backgrounds", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--every", default=1, help="Plant only every Nth crisis, for a short run.")
@click.option("--rotate", default=0, help="Give the first starting place to the crisis N on.")
@click.option("--show", is_flag=True, help="List each crisis, the other alerts and the top ten.")
def main(
    labelled: Path, backgrounds: tuple[Path, ...], every: int, rotate: int, show: bool
) -> None:
    crises = read_crises(labelled)
    names = deque(crises)
    names.rotate(-rotate)
    rows = []
    for path in backgrounds:
        background = read_posts(path)
        planned = zip(names, starts(len(background), len(crises)), strict=True)
        runs = {
            name: measure(crises[name], background, start)
            for name, start in islice(planned, 0, None, every)
        }
        rows.append(_row(path.name.partition(".")[0], list(runs.values())))
        if show:
            _show(runs, background)
    show_table("alerts", rows)


def measure(crisis: Sequence[Post], background: Sequence[Post], start: int) -> Run:
    """An alert is about the crisis if a planted post raised it and its typical post is planted."""
    detector = StoryDetector(threads=1)
    detector.process(plant(crisis, background, start))
    delays = [
        int(each.raised_by.removeprefix(PLANTED)) for each in detector.alerts if _is_hit(each)
    ]
    return Run(delays, len(detector.alerts) - len(delays), len(background))


def _is_hit(alert: Alert) -> bool:
    return alert.raised_by.startswith(PLANTED) and alert.typical_post.id.startswith(PLANTED)


def _row(name: str, runs: Sequence[Run]) -> Row:
    timely, alerted = sum(run.is_timely for run in runs), [run.delays for run in runs if run.delays]
    others = 10_000 * sum(run.others for run in runs) / sum(run.background_posts for run in runs)
    delay = f"{median(each[0] for each in alerted):g}" if alerted else ""
    repeats = f"{sum(map(len, alerted)) / len(alerted):.1f}" if alerted else ""
    return {
        "Background": f"`{name}`",
        f"Alerted within {WITHIN_POSTS} posts": f"{timely} of {len(runs)}",
        "Alerted at all": len(alerted),
        "Median posts": delay,
        "Alerts per alerted crisis": repeats,
        "Other alerts per 10,000 posts": f"{others:.1f}",
    }


def _show(runs: dict[str, Run], background: Sequence[Post]) -> None:
    for name, run in runs.items():
        print(f"{name}: alerted after {run.delays or 'none'} of its posts")
    detector = StoryDetector(threads=1)
    detector.process(background)
    lists: dict[str, Sequence[Alert | Story]] = {"Alert": detector.alerts, "Top": detector.top(10)}
    for kind, found in lists.items():
        for place, each in enumerate(found, 1):
            texts = [post.text[:_SHOWN_CHARACTERS] for post in (each.first_post, each.typical_post)]
            print(f"{kind} {place}, {each.authors} authors: {texts}")


if __name__ == "__main__":
    main()
