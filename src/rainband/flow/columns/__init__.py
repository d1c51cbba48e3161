"""The steps that work on Polars frames.

Polars is slow to import, so this package's modules are loaded only when a flow uses them.

Polars hands a query with several expressions, a filter or a `concat` to its threads, which takes
ten times as long as working on a small frame. So code that runs for every batch picks and attaches
columns as series.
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
