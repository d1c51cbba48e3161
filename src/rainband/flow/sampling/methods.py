"""The method that samples a stream."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.stream_base import (
    BaseStream,
    checked_function,
    checked_positive,
    optional_duration,
)
from rainband.flow.times import Duration, Time

if TYPE_CHECKING:
    from rainband.flow.sampling.streams import SampledStream

T_co = TypeVar("T_co", covariant=True)


class Samplable(BaseStream, Generic[T_co]):
    def sample(
        self,
        size: int,
        *,
        by: Callable[[T_co], Any] | None = None,
        window: Duration | None = None,
        time: Callable[[T_co], Time] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> "SampledStream[T_co]":
        """A uniform sample of `size` records, without replacement. They must be plain data.

        Args:
            by: Gives a record's group, as a key. Each group has a sample of its own.
            window: Only the records within so long of the latest time are sampled.
            time: Gives a record's event time. Without it, the time of processing is used.
            seed: By default it is random, and is kept in the state.
        """
        # NumPy is slow to import, and these lead back here.
        from rainband.flow.sampling.operators import AssignGroupAndTime, SampleOperator
        from rainband.flow.sampling.streams import SampledStream

        if time and window is None:
            raise TopologyError("A sample has no use for time= without window=: give both.")
        if not isinstance(seed, int | None):
            raise TopologyError(f"seed cannot be {seed!r}: use a whole number.")
        length = optional_duration(window, "window")
        sampling = SampleOperator(
            checked_positive(size, "size"), length, seed, bool(by), bool(time)
        )
        graph, step, title = self._graph, self._step, self._graph.title("sample", name)
        if by or time:
            step = graph.add(
                title,
                AssignGroupAndTime(by and checked_function(by), time and checked_function(time)),
                step,
            )
        return SampledStream(graph, graph.add(title, sampling, step))
