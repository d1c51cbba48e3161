"""Real-time stream processing with Apache Storm's model."""

from importlib import import_module
from typing import TYPE_CHECKING

from rainband.core.bolt import BatchingBolt, Bolt, TicklessBatchingBolt
from rainband.core.errors import (
    CallError,
    ClusterError,
    ComponentError,
    RainbandError,
    TopologyError,
    UsageError,
)
from rainband.core.foreign import JavaBolt, JavaSpout, ShellBolt, ShellSpout
from rainband.core.grouping import Grouping
from rainband.core.spout import Function, ReliableSpout, Spout
from rainband.core.streams import Stream, Tuple
from rainband.core.topology import Topology

if TYPE_CHECKING:
    from rainband import agg
    from rainband.engines.client import call
    from rainband.engines.local import Job, Report, run
    from rainband.flow import Flow
else:
    # Imported when first used, so that `rainband --help` is quick.
    _HOMES = {"call": "engines.client", "Flow": "flow"}
    _HOMES |= dict.fromkeys(["Job", "Report", "run"], "engines.local")

    def __getattr__(name):
        if name == "agg":
            return import_module("rainband.agg")
        if name not in _HOMES:
            raise AttributeError(f"module 'rainband' has no attribute {name!r}")
        return getattr(import_module(f"rainband.{_HOMES[name]}"), name)


__all__ = [
    "BatchingBolt",
    "Bolt",
    "CallError",
    "ClusterError",
    "ComponentError",
    "Flow",
    "Function",
    "Grouping",
    "JavaBolt",
    "JavaSpout",
    "Job",
    "RainbandError",
    "ReliableSpout",
    "Report",
    "ShellBolt",
    "ShellSpout",
    "Spout",
    "Stream",
    "TicklessBatchingBolt",
    "Topology",
    "TopologyError",
    "Tuple",
    "UsageError",
    "agg",
    "call",
    "run",
]
