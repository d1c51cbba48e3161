"""Scores verdicts against labelled stories, as Topic Detection and Tracking (TDT) does.

Also plots the detection error trade-off (DET) curve, with both axes on the normal deviate scale.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.detector import StoryDetector
from rainband.apps.stories.kernels import Floats
from rainband.apps.stories.results import Verdict
from rainband.connectors.posts.post import Event, Post
from rainband.core.errors import UsageError

FALSE_ALARM_WEIGHT = 4.9
"""A false alarm costs 0.1 and a miss 1, and 2% of posts are first: 0.1 × 0.98 / (1 × 0.02)."""
_BATCH_EVENTS = 32_768
_TICKS = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99)
_DEVIATES = np.array([NormalDist().inv_cdf(rate) for rate in _TICKS])
_COLUMNS, _ROWS = 56, 18


class DetCurve(NamedTuple):
    """The error rates at each novelty threshold. The first point flags no post."""

    thresholds: Floats
    misses: Floats
    false_alarms: Floats

    @property
    def costs(self) -> Floats:
        return self.misses + FALSE_ALARM_WEIGHT * self.false_alarms


@dataclass(frozen=True)
class Evaluation:
    posts: int
    """The number of labelled posts. The others are background, and are not scored."""
    stories: int
    c_min: float
    """The minimum detection cost at any threshold: 0 is perfect, and flagging nothing costs 1."""
    cost: float
    """The cost of the `first` flag."""
    f1: float
    """The mean, over true stories, of the F1 of the best-matching detected story."""
    curve: DetCurve


def run_labelled(
    detector: StoryDetector, events: Iterable[Event]
) -> tuple[list[Verdict], dict[str, str]]:
    """Run the detector on all events. Return the labelled posts' verdicts, and their labels."""
    verdicts: list[Verdict] = []
    labels: dict[str, str] = {}
    remaining = iter(events)
    while batch := list(islice(remaining, _BATCH_EVENTS)):
        for post in batch:
            if isinstance(post, Post) and post.label is not None:
                labels.setdefault(post.id, post.label)
        verdicts += (verdict for verdict in detector.process(batch) if verdict.id in labels)
    return verdicts, labels


def evaluate(verdicts: Sequence[Verdict], labels: Mapping[str, str]) -> Evaluation:
    """Score verdicts, in stream order, against the true story of each labelled id."""
    verdicts = [verdict for verdict in verdicts if verdict.id in labels]
    if not verdicts:
        raise UsageError("No post has a label: name the column of stories with --label-column.")
    truth = [labels[verdict.id] for verdict in verdicts]
    hits, alarms = _weights(truth)
    novelty = np.array([verdict.novelty for verdict in verdicts])
    flagged = np.array([verdict.first for verdict in verdicts])

    descending, level = np.unique(-novelty, return_inverse=True)
    curve = DetCurve(
        thresholds=np.append(np.inf, -descending),
        misses=np.maximum(1 - np.append(0, np.cumsum(np.bincount(level, hits))), 0),
        false_alarms=np.append(0, np.cumsum(np.bincount(level, alarms))),
    )
    return Evaluation(
        posts=len(verdicts),
        stories=len(set(truth)),
        c_min=float(curve.costs.min()),
        cost=float(1 - hits[flagged].sum() + FALSE_ALARM_WEIGHT * alarms[flagged].sum()),
        f1=_story_f1(truth, [verdict.story for verdict in verdicts]),
        curve=curve,
    )


def _weights(truth: Sequence[str]) -> tuple[Floats, Floats]:
    """Return what flagging each post adds to the hit and false alarm rates, averaged by story."""
    sizes = Counter(truth)
    first_post = {story: post for post, story in reversed(list(enumerate(truth)))}
    is_first = np.array([first_post[story] == post for post, story in enumerate(truth)])
    followers = np.array([max(sizes[story] - 1, 1) for story in truth])
    followed_stories = max(sum(size > 1 for size in sizes.values()), 1)
    return is_first / len(sizes), ~is_first / followers / followed_stories


def _story_f1(truth: Sequence[str], detected: Sequence[str]) -> float:
    true_sizes, detected_sizes = Counter(truth), Counter(detected)
    best = dict.fromkeys(true_sizes, 0.0)
    for (story, match), shared in Counter(zip(truth, detected, strict=True)).items():
        best[story] = max(best[story], 2 * shared / (true_sizes[story] + detected_sizes[match]))
    return sum(best.values()) / len(best)


def det_plot_text(curve: DetCurve) -> str:
    """Plot the curve for a terminal. X marks the minimum cost."""
    columns = np.rint(_position(curve.false_alarms) * (_COLUMNS - 1)).astype(int)
    rows = np.rint(_position(curve.misses) * (_ROWS - 1)).astype(int)
    grid = np.full((_ROWS, _COLUMNS), " ")
    grid[rows, columns] = "*"
    grid[rows[curve.costs.argmin()], columns[curve.costs.argmin()]] = "X"
    ticks = list(zip(_position(np.array(_TICKS)), map(_percent, _TICKS), strict=True))
    left = {round(position * (_ROWS - 1)): label for position, label in ticks}
    lines = [f"{left.get(row, ''):>6} |{''.join(grid[row])}" for row in reversed(range(_ROWS))]
    bottom = ""
    for position, label in ticks:
        bottom = bottom.ljust(7 + round(position * (_COLUMNS - 1))) + label
    axis = [f"{'+':>8}{'-' * _COLUMNS}", bottom, "false alarms".rjust(8 + _COLUMNS)]
    return "\n".join(line.rstrip() for line in ["misses", *lines, *axis])


def det_plot_svg(curve: DetCurve) -> str:
    xs, ys = 70 + 400 * _position(curve.false_alarms), 440 - 400 * _position(curve.misses)
    points = " ".join(dict.fromkeys(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)))
    grid = "".join(
        f'<path d="M{70 + at:.1f} 40v400M70 {440 - at:.1f}h400" stroke="#ddd"/>'
        f'<text x="{70 + at:.1f}" y="458">{_percent(rate)}</text>'
        f'<text x="48" y="{444 - at:.1f}">{_percent(rate)}</text>\n'
        for at, rate in zip(400 * _position(np.array(_TICKS)), _TICKS, strict=True)
    )
    best = curve.costs.argmin()
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 500" font-family="sans-serif"
 font-size="12" text-anchor="middle">
<rect width="500" height="500" fill="white"/>
{grid}<polyline points="{points}" fill="none" stroke="#1c5fa8" stroke-width="2"/>
<circle cx="{xs[best]:.1f}" cy="{ys[best]:.1f}" r="5" fill="#c8401e"/>
<text x="270" y="24" font-size="15">DET curve: least cost {curve.costs[best]:.3f}</text>
<text x="270" y="484">False alarms</text>
<text transform="translate(18 240) rotate(-90)">Misses</text>
</svg>
"""


def _position(rates: Floats) -> Floats:
    """Map rates to positions from 0 to 1 along an axis."""
    deviates = np.array(list(map(NormalDist().inv_cdf, np.clip(rates, _TICKS[0], _TICKS[-1]))))
    return np.asarray((deviates - _DEVIATES[0]) / np.ptp(_DEVIATES))


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"
