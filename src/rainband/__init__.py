"""Real-time stream processing with Apache Storm's model."""

from rainband.core.bolt import BatchingBolt, Bolt
from rainband.core.errors import ComponentError, RainbandError, TopologyError, UsageError
from rainband.core.grouping import Grouping
from rainband.core.spout import ReliableSpout, Spout
from rainband.core.streams import Stream, Tuple
from rainband.core.topology import Topology
from rainband.engines.local import Job, Report, run

__all__ = [
    "BatchingBolt",
    "Bolt",
    "ComponentError",
    "Grouping",
    "Job",
    "RainbandError",
    "ReliableSpout",
    "Report",
    "Spout",
    "Stream",
    "Topology",
    "TopologyError",
    "Tuple",
    "UsageError",
    "run",
]
