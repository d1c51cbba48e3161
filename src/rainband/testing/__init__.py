"""Test drivers for topologies and flows: a manual clock, fault injection and inspection."""

from rainband.core.runtime.dead_letters import DeadLetter
from rainband.testing.flows import FlowDriver
from rainband.testing.topologies import TopologyDriver

__all__ = ["DeadLetter", "FlowDriver", "TopologyDriver"]
