"""The fluent, exactly-once API. A flow compiles to spouts and bolts."""

from rainband.flow.flow import Flow
from rainband.flow.key_context import KeyContext
from rainband.flow.model import Model
from rainband.flow.results import Entry, Pair, Prediction, Sample, Window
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
