"""What a flow's steps and settings ask of its schedule."""

import math

from rainband.flow.layout import Layout
from rainband.flow.operators.base import Stateful
from rainband.flow.operators.ends import Read
from rainband.flow.operators.models import RunModel
from rainband.flow.runtime.schedule import TICK_SECS, BatchLength, Rules
from rainband.flow.runtime.surroundings import Surroundings

SCRUB_SECS = 60
_POLL_SECS = 0.04
_BATCH_BYTES, _CLUSTER_BATCH_BYTES = 4 << 20, 1 << 20


def batch_length(around: Surroundings) -> BatchLength:
    shortest = max(step.operator.shortest_batch for step in around.layout.steps)
    longest = max(step.operator.longest_batch for step in around.layout.steps)
    return BatchLength(shortest, around.settings.batch_size or max(longest, shortest))


def batch_bytes(around: Surroundings) -> int:
    return _CLUSTER_BATCH_BYTES if around.is_on_cluster else _BATCH_BYTES


def rules(around: Surroundings) -> Rules:
    layout = around.layout
    return Rules(
        most_in_flight=4 * layout.first.tasks + 1,
        checkpoint_secs=around.settings.checkpoint_secs,
        is_timed=any(each.is_timed for _, each in layout.of_type(Stateful)),  # type: ignore[type-abstract]
        # What a model has erased leaves the store only at a checkpoint.
        idle_checkpoint_secs=SCRUB_SECS if any(layout.of_type(RunModel)) else math.inf,
        saves_whole_models=layout.needs_pickle,
    )


def idle_secs(layout: Layout) -> float:
    """A source with a thread of its own wakes the engine, and so does a call."""
    sources = (each.source for _, each in layout.of_type(Read))
    is_polled = any(source.is_endless and not source.may_block for source in sources)
    return _POLL_SECS if is_polled else TICK_SECS / 2
