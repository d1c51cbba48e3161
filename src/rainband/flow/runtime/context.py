"""What every task of one run is told."""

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
    """The same for a coordinator and those that replace it."""
    open_store: Callable[..., Store]
    """It takes `waits_for_disk`."""
    is_durable: bool
    dead_letter_sink: Sink[object] | None
    """None to leave dead letters to the engine."""
    is_on_cluster: bool = False
    loses_frames: bool = False
    """Whether a frame can be lost with nobody noticing, so that silence must count as failure."""
    can_recover: bool = True
    """If not, all tasks are in one process, and the store ends with it. Models are not saved."""
    is_rescaled: bool = False
    """Whether it goes on from the hand-over of other workers."""
    real_time: Callable[[], float] = time.time

    def is_immediate(self, sink: Sink[object]) -> bool:
        return sink.is_immediate and not self.is_collected(sink)

    def is_collected(self, sink: Sink[object]) -> bool:
        """Whether its rows wait in the store for the user's machine."""
        return sink.is_local and self.is_on_cluster
