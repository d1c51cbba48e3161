"""How new each post is, and whether it is flagged as a first story."""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.kernels import Flags, Floats
from rainband.apps.stories.search.neighbours import Neighbourhood
from rainband.apps.stories.settings import Method

BURST_DISCOUNT = 1 / 3
"""The most that a bursting term takes off a post's novelty."""

_DECIMALS = 6


class Novelty(NamedTuple):
    scores: Floats
    first: Flags


def distance_of(similarities: Floats, has_terms: Flags) -> Floats:
    """The published novelty, from each post's similarity to its nearest neighbour."""
    return np.round(1 - similarities, _DECIMALS) * has_terms


def novelty_of(
    neighbourhood: Neighbourhood,
    has_terms: Flags,
    begins_story: Flags,
    method: Method,
) -> Novelty:
    """Score each post, and flag those that begin a story and score high enough."""
    least = method.first_novelty
    similarities, history = neighbourhood.neighbours.similarities, neighbourhood.history
    if history is None:
        distance = distance_of(similarities[:, 0], has_terms)
        return Novelty(distance, begins_story & (distance >= least))
    # Each neighbour explains a share of the post, and novelty is what none of them explains.
    scores = np.prod(1 - similarities**2, axis=1) * has_terms
    scores *= 1 - BURST_DISCOUNT * history.burst
    # Flagged before the next discount, which grows as the window fills and would silence the flag.
    first = begins_story & (scores >= least)
    scores *= 1 - method.familiarity_discount * history.familiarity
    scores *= 1 - method.follower_discount * ~begins_story
    return Novelty(np.round(scores, _DECIMALS), first)
