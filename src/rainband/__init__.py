"""Real-time stream processing with Apache Storm's model."""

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
from rainband.core.function import Function
from rainband.core.grouping import Grouping
from rainband.core.spout import ReliableSpout, Spout
from rainband.core.streams import Stream, Tuple
from rainband.core.topology import Topology
from rainband.engines.client import call
from rainband.engines.local import Job, Report, run

if TYPE_CHECKING:
    from rainband.flow import Flow
else:

    def __getattr__(name):
        if name != "Flow":
            raise AttributeError(f"module 'rainband' has no attribute {name!r}")
        from rainband.flow import Flow  # It would double the time that this import takes.

        return Flow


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
    "call",
    "run",
]
