"""The steps that work on Polars frames.

Polars is slow to import, so this package's modules are loaded only when a flow uses them.

Polars hands a query with several expressions, a filter or a `concat` to its threads, which takes
ten times as long as working on a small frame. So code that runs for every batch picks and attaches
columns as series.
"""

from typing import TYPE_CHECKING

from rainband.core.lazy import lazy_exports

if TYPE_CHECKING:
    from rainband.flow.columns import steps as steps
else:
    __getattr__ = lazy_exports(__name__, {}, submodules=["steps"])
