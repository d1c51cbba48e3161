"""Test topologies and flows without waiting: a manual clock, injected faults, and a look inside."""

from rainband.core.runtime.dead_letters import DeadLetter
from rainband.testing.flows import FlowDriver
from rainband.testing.topologies import TopologyDriver

__all__ = ["DeadLetter", "FlowDriver", "TopologyDriver"]
