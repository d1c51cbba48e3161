"""Real-time stream processing with Apache Storm's model."""

from typing import TYPE_CHECKING

from rainband.core.lazy import lazy_exports

if TYPE_CHECKING:
    from rainband import agg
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
    from rainband.engines.client import call
    from rainband.engines.local import Job, Report, run
    from rainband.flow import Flow
else:
    # Imported when first used, so that the command starts quickly and can catch an early Ctrl-C.
    _NAMES_BY_MODULE = {
        "core.bolt": "BatchingBolt Bolt TicklessBatchingBolt",
        "core.errors": (
            "CallError ClusterError ComponentError RainbandError TopologyError UsageError"
        ),
        "core.foreign": "JavaBolt JavaSpout ShellBolt ShellSpout",
        "core.grouping": "Grouping",
        "core.spout": "Function ReliableSpout Spout",
        "core.streams": "Stream Tuple",
        "core.topology": "Topology",
        "engines.client": "call",
        "engines.local": "Job Report run",
        "flow": "Flow",
    }
    __getattr__ = lazy_exports(__name__, _NAMES_BY_MODULE, submodules=["agg"])

    def __dir__():
        return sorted({*globals(), *__all__})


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
