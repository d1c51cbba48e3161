"""What a flow asks of the place that its records come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from rainband.core.errors import RainbandError
from rainband.fs import Location

T_co = TypeVar("T_co", covariant=True)

Reject = Callable[[object, str], None]
"""Sends what could not be decoded to the dead letters, with the reason."""

DEAD_LETTERS_KIND = "dead letters"
"""The kind of source that may read the file to which its own flow adds."""


class Chunk(NamedTuple):
    """Some records, and the place that follows them."""

    records: Any
    """A list, or else anything that can be pickled and that the source's `decode` takes."""
    position: Any
    """Plain data, not changed afterwards, from which a later `read` yields all that follows."""
    length: int | None = None
    """About how many records it has, if that is not `len(records)`."""
    size_bytes: int | None = None
    on_saved: Callable[[], None] | None = None
    """For a source that `acknowledges`: called once this chunk and all before it are durable.

    An empty chunk may be passed over for the next, whose call must then do for both.
    """
    originals: Any = None
    """If `Reading.is_tapped`: the input as it came, where `records` has only a part of it."""
    is_history: bool = False
    """Whether it comes back from the sink that taps this source, which must not get it again."""
    silence: int = 0
    """For history: that of its `Passage`, which event time is to go through again first."""


class Passage(NamedTuple):
    """A chunk, for a sink that taps its source. Each begins where the one before it ended."""

    before: Any
    after: Any
    records: Any
    """Not yet decoded, or None if only the position has moved."""
    originals: Any
    silence: int
    """For how many microseconds event time went on by itself, waiting for these records."""


@dataclass
class Reading:
    """What a source and its flow tell each other during one `read`."""

    position: Any = None
    """That of the last chunk that was checkpointed, or None for the beginning."""
    length: int = 1
    """How many records the flow wants at once. It changes: slow steps want few."""
    is_tapped: bool = False
    """Whether a sink keeps this source's input as it came."""
    is_behind: bool = False
    """Set by the source while it may have more than is at hand, as when it starts. Windows wait."""
    is_stalled: bool = False
    """Set by the source while it has nothing only because of an outage. Windows then wait."""
    failure: RainbandError | None = None
    """Set by a source that ends too soon. The job saves all that was read, and then fails."""


class Source(ABC, Generic[T_co]):
    """One task reads a source, and all tasks share the decoding.

    Making a source must not open anything, because every worker makes it again.
    """

    kind: str = "own"
    """What its positions mean. A state that has those of another kind is refused."""
    is_endless: bool = False
    """Whether more may always come. Aggregates then give updates instead of final rows."""
    can_rewind: bool = True
    """If not, chunks are saved in the store before use, and `read` is called only once."""
    acknowledges: bool = False
    """Whether it tells a sender that input is safe. It cannot rewind, and needs a lasting store."""
    survives_restart: bool = False
    """Whether a restart loses nothing though it cannot rewind, as when senders try again."""
    may_block: bool = True
    """Whether `read` waits for its input, and so needs a thread of its own."""

    @abstractmethod
    def read(self, reading: Reading) -> Iterator[Chunk]:
        """Yield what follows `reading.position`, and return if the input ends.

        While there is nothing, yield an empty chunk at least once a second, so that the generator
        can be closed. After a failure it is closed, and `read` is called again, perhaps before the
        closing. An exception stops the job: raise `RainbandError` to give a plain message.
        """

    def decode(self, records: Any, reject: Reject) -> Any:
        """Turn a chunk's `records` into a list of records, or into a Polars frame."""
        return records

    def metrics(self) -> Mapping[str, Any]:
        """JSON values, for `rainband stats` and a job's report. Asked while `read` is at work."""
        return {}

    def local_files(self) -> Sequence[Location]:
        """The files that it reads. No sink may write to them, and they travel to Storm."""
        return ()

    def check_for_cluster(self) -> None:
        """Raise `UsageError` if it cannot work on another machine."""
