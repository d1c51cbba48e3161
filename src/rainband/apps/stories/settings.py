"""What a user chooses about detection."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from rainband.apps.stories.methods import HORIZON, MAX_WINDOW, METHODS, MODEL, WINDOW
from rainband.core.errors import UsageError

SENSITIVITIES = 0.25, 4


@dataclass(frozen=True)
class Settings:
    """`StoryDetector` describes them."""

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
        least, most = SENSITIVITIES
        if not (isinstance(self.sensitivity, int | float) and least <= self.sensitivity <= most):
            raise UsageError(f"Use a sensitivity from {least} to {most}: 1 is the default.")
        if not isinstance(self.spellings, Mapping | None):
            raise UsageError('Give spellings as a dict, such as {"quake": "earthquake"}.')
        if self.model is not None and self.method != "semantic":
            raise UsageError(f"The method {self.method!r} takes no model: use 'semantic'.")
        if not isinstance(self.model, str | None) or self.model == "":
            raise UsageError(f"Give the model as a folder or a name, such as {MODEL!r}.")

    @property
    def sentence_model(self) -> str | None:
        """The one in use, if any."""
        return (self.model or MODEL) if self.method == "semantic" else None
