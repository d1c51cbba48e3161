"""The fluent, exactly-once API. A flow compiles to spouts and bolts."""

from rainband.flow.flow import Flow
from rainband.flow.results import Entry, Pair, Window
from rainband.flow.streams import (
    DataStream,
    KeyedStream,
    StatefulStream,
    Table,
    WindowedStream,
    Windows,
)

__all__ = [
    "DataStream",
    "Entry",
    "Flow",
    "KeyedStream",
    "Pair",
    "StatefulStream",
    "Table",
    "Window",
    "WindowedStream",
    "Windows",
]
