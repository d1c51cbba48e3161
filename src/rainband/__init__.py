"""Real-time stream processing with Apache Storm's model."""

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

__all__ = [
    "BatchingBolt",
    "Bolt",
    "CallError",
    "ClusterError",
    "ComponentError",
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
