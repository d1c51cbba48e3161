"""Scores each post's novelty, and decides whether to flag it as a first story."""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.kernels import Flags, Floats
from rainband.apps.stories.search.neighbours import Neighbourhood
from rainband.apps.stories.settings import Method

BURST_DISCOUNT = 1 / 3
"""The largest share of a post's novelty that a bursting term removes."""

_DECIMALS = 6


class Novelty(NamedTuple):
    scores: Floats
    first: Flags


def distance_of(similarities: Floats, has_terms: Flags) -> Floats:
    """Return novelty as Petrović et al. define it: the distance to the nearest neighbour."""
    return np.round(1 - similarities, _DECIMALS) * has_terms


def novelty_of(
    neighbourhood: Neighbourhood,
    has_terms: Flags,
    begins_story: Flags,
    method: Method,
) -> Novelty:
    """Score each post, and flag those that begin a story and score high enough."""
    threshold = method.first_novelty
    similarities, usage = neighbourhood.neighbours.similarities, neighbourhood.usage
    if usage is None:
        distance = distance_of(similarities[:, 0], has_terms)
        return Novelty(distance, begins_story & (distance >= threshold))
    # Each neighbour explains a share of the post. Novelty is the share left unexplained.
    scores = np.prod(1 - similarities**2, axis=1) * has_terms
    scores *= 1 - BURST_DISCOUNT * usage.burst
    # Flag before the familiarity discount, which grows with the window and would suppress flags.
    first = begins_story & (scores >= threshold)
    scores *= 1 - method.familiarity_discount * usage.familiarity
    scores *= 1 - method.follower_discount * ~begins_story
    return Novelty(np.round(scores, _DECIMALS), first)
