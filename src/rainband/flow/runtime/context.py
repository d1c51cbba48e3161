"""The runtime context: what every task of one run knows about that run."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rainband.core.settings import RuntimeSettings
from rainband.flow.planner import FlowPlan
from rainband.flow.sink import Sink
from rainband.state.store import Store


@dataclass(frozen=True)
class RuntimeContext:
    name: str
    plan: FlowPlan
    settings: RuntimeSettings
    run: str
    """The run's id. A restarted coordinator has the same one."""
    open_store: Callable[..., Store]
    """Opens a new connection to the store. Accepts the keyword `waits_for_disk`."""
    is_durable: bool
    """Whether the state outlives the run."""
    dead_letter_sink: Sink[object] | None
    """None to leave dead letters to the engine."""
    is_on_cluster: bool = False
    loses_frames: bool = False
    """Whether a frame can be lost unnoticed, so that a missing ack must count as a failure."""
    can_recover: bool = True
    """If false, all tasks share one process and a temporary store, so models are not saved."""
    is_rescaled: bool = False
    """Whether this run resumes from the handover checkpoint of other workers."""
    real_time: Callable[[], float] = time.time

    def is_immediate(self, sink: Sink[object]) -> bool:
        return sink.is_immediate and not self.is_collected(sink)

    def is_collected(self, sink: Sink[object]) -> bool:
        """Return whether the sink's rows wait in the store for the user's machine to fetch."""
        return sink.is_local and self.is_on_cluster
