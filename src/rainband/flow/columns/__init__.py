"""The steps that work on Polars frames.

Polars is slow to import, so this package's modules are loaded only when a flow uses them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rainband.flow.columns import steps as steps
else:

    def __getattr__(name):
        if name != "steps":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.steps")
