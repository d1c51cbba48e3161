"""The detector's settings, and the parameters of each detection method."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from rainband.core.errors import UsageError

WINDOW = 200_000
MAX_WINDOW = 10_000_000
HORIZON = timedelta(days=14)
MODEL = "Xenova/all-MiniLM-L6-v2"
SENSITIVITIES = 0.25, 4

TABLES = 36
BITS = 13


class Method(NamedTuple):
    hashed: bool
    """Whether a post's keys are its hash buckets, rather than its terms."""
    posts_per_key: int
    """How many of the latest posts are indexed under a key."""
    postings: int
    """The most postings visited for a post, starting from its heaviest key."""
    candidates: int
    """How many of the posts found are scored exactly."""
    recent_posts: int
    """How many of the latest posts are scored too, if no candidate is `close_enough`."""
    close_enough: float
    first_novelty: float
    """The minimum novelty of a first story, before the familiarity discount."""
    familiarity_discount: float
    """The largest share of a post's novelty that familiar terms remove."""
    follower_discount: float
    """The share of its novelty that a post loses by joining a story."""


METHODS = {
    "index": Method(
        hashed=False,
        posts_per_key=64,
        postings=448,
        candidates=24,
        recent_posts=0,
        close_enough=0.0,
        first_novelty=0.74,
        familiarity_discount=1 / 3,
        follower_discount=0.1,
    ),
    # Petrović, Osborne and Lavrenko (2010), with the parameters of Vogiatzis (2012).
    "lsh": Method(
        hashed=True,
        posts_per_key=20,
        postings=20 * TABLES,
        candidates=3 * TABLES,
        recent_posts=500,
        close_enough=0.6,
        first_novelty=0.95,
        familiarity_discount=0.0,
        follower_discount=0.0,
    ),
}
METHODS["semantic"] = METHODS["index"]._replace(
    first_novelty=0.83, familiarity_discount=0.4, follower_discount=0.0
)


@dataclass(frozen=True)
class DetectorSettings:
    """The user's settings. See `StoryDetector` for their meaning."""

    method: str = "index"
    window: int = WINDOW
    horizon: timedelta = HORIZON
    seed: int = 0
    spellings: Mapping[str, str] | None = None
    model: str | None = None
    sensitivity: float = 1.0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"There is no method {self.method!r}: use one of {list(METHODS)}.")
        if not 0 < self.window <= MAX_WINDOW:
            raise UsageError(f"Use a window of 1 to {MAX_WINDOW:,} posts.")
        if not isinstance(self.horizon, timedelta) or self.horizon <= timedelta(0):
            raise UsageError("Use a horizon above zero, such as timedelta(days=3).")
        lowest, highest = SENSITIVITIES
        if not (
            isinstance(self.sensitivity, int | float) and lowest <= self.sensitivity <= highest
        ):
            raise UsageError(f"Use a sensitivity from {lowest} to {highest}: 1 is the default.")
        if not isinstance(self.spellings, Mapping | None):
            raise UsageError('Give spellings as a dict, such as {"quake": "earthquake"}.')
        if self.model is not None and self.method != "semantic":
            raise UsageError(f"The method {self.method!r} takes no model: use 'semantic'.")
        if not isinstance(self.model, str | None) or self.model == "":
            raise UsageError(f"Give the model as a folder or a name, such as {MODEL!r}.")

    @property
    def sentence_model(self) -> str | None:
        """The sentence model in use, or None if the method needs none."""
        return (self.model or MODEL) if self.method == "semantic" else None
