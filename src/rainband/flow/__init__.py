"""The fluent, exactly-once API. A flow compiles to spouts and bolts."""

from typing import TYPE_CHECKING

from rainband.core.lazy import lazy_exports
from rainband.flow.results import Entry, Pair, Prediction, Sample, Window

if TYPE_CHECKING:
    from rainband.flow.flow import Flow
    from rainband.flow.key_context import KeyContext
    from rainband.flow.model import Model
    from rainband.flow.streams import (
        DataStream,
        FlatTable,
        FlatWindows,
        KeyedStream,
        LearningStream,
        StatefulStream,
        Table,
        WindowedStream,
        Windows,
    )
else:
    # Imported when first used, so that a command that builds no flow starts sooner.
    _NAMES_BY_MODULE = {
        "flow": "Flow",
        "key_context": "KeyContext",
        "model": "Model",
        "streams": (
            "DataStream FlatTable FlatWindows KeyedStream LearningStream StatefulStream Table "
            "WindowedStream Windows"
        ),
    }
    __getattr__ = lazy_exports(__name__, _NAMES_BY_MODULE)

__all__ = [
    "DataStream",
    "Entry",
    "FlatTable",
    "FlatWindows",
    "Flow",
    "KeyContext",
    "KeyedStream",
    "LearningStream",
    "Model",
    "Pair",
    "Prediction",
    "Sample",
    "StatefulStream",
    "Table",
    "Window",
    "WindowedStream",
    "Windows",
]
