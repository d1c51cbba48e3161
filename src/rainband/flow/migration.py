"""The interface for converting the state that an earlier design of some steps has saved."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from rainband.state.store import Store

StepSettings = Mapping[str, Any]
"""A step's `kind` and the settings that shape its state, as the manifest records them."""


class SavedState(NamedTuple):
    store: Store
    steps: Mapping[str, StepSettings]
    batch: int
    """The last committed checkpoint. Converted entries must have this number."""


class Conversion(NamedTuple):
    steps: Mapping[str, StepSettings | None]
    """The named steps that have the converted state, and None for each step that is gone."""
    entries: Mapping[str, bytes]
    """Their names must be new, because the old state stays valid until all are written."""
    removed: Collection[str]
    """The prefixes of the old entries."""


Migration = Callable[[SavedState], Conversion | None]
"""Returns None if there is nothing to convert. It only reads: the runtime does the writing."""
