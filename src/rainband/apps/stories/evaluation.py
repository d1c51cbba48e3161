"""Scores verdicts against labelled stories, as Topic Detection and Tracking does."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.detector import StoryDetector
from rainband.apps.stories.results import Verdict
from rainband.apps.stories.support.kernels import Floats
from rainband.connectors.posts.post import Event, Post
from rainband.core.errors import UsageError

FALSE_ALARM_WEIGHT = 4.9
"""A false alarm costs 0.1 and a miss 1, and 2% of posts are first: 0.1 × 0.98 / (1 × 0.02)."""
_EVENTS_AT_ONCE = 32_768


class Curve(NamedTuple):
    """The error rates when posts from each novelty up are flagged. It begins with none flagged."""

    thresholds: Floats
    misses: Floats
    false_alarms: Floats

    @property
    def costs(self) -> Floats:
        return self.misses + FALSE_ALARM_WEIGHT * self.false_alarms


@dataclass(frozen=True)
class Evaluation:
    posts: int
    """How many have a label. The rest are background, and are not scored."""
    stories: int
    c_min: float
    """The least detection cost at any threshold: 0 is perfect, and flagging nothing costs 1."""
    cost: float
    """The cost of the `first` flag."""
    f1: float
    """For each true story the F1 of the detected one that matches it best, averaged."""
    curve: Curve


def judge_labelled(
    detector: StoryDetector, events: Iterable[Event]
) -> tuple[list[Verdict], dict[str, str]]:
    """Show the detector all the events. Return the labelled posts' verdicts, and their labels."""
    verdicts: list[Verdict] = []
    labels: dict[str, str] = {}
    remaining = iter(events)
    while some := list(islice(remaining, _EVENTS_AT_ONCE)):
        for post in some:
            if isinstance(post, Post) and post.label is not None:
                labels.setdefault(post.id, post.label)
        verdicts += (each for each in detector.process(some) if each.id in labels)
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
    curve = Curve(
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
    """What flagging each post adds to the rates of hits and false alarms, averaged by story."""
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
