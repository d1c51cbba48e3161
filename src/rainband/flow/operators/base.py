"""The three kinds of operator: stateless, stateful, and queries of another step's state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.progress import SourceRecords, SourceStatus, TimeInput
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Entry
from rainband.flow.times import END_OF_TIME, NEVER
from rainband.state.store import Signer

if TYPE_CHECKING:
    from rainband.flow.columns.schemas import SchemaLearner


UsedColumns = frozenset[str] | None
"""The names of the columns that some steps may read, or None for all."""


class ChangelogMode(Enum):
    """How the rows of a stream relate to one another."""

    APPEND = auto()
    """Each row is a new fact."""
    UPDATES = auto()
    """Each row replaces an earlier row."""
    FINAL = auto()
    """The rows are a whole table, and come in one batch when the input ends."""
    CALL = auto()
    """The rows belong to one call of a function."""


class Turns(Enum):
    """What only one task of a stage does for a batch. At a checkpoint, all tasks do everything."""

    NONE = auto()
    EMITTING = auto()
    """All tasks process the batch, and one passes it on."""
    WORKING = auto()
    """The other tasks do not hear of the batch."""


class BatchContext(NamedTuple):
    """What an operator knows about the current batch. Times are in microseconds."""

    time: int
    """The processing time."""
    idle_time: int = 0
    """How long all the sources waited for input since the previous batch."""
    is_last: bool = False
    is_pause: bool = False
    number: int = 0
    """The batch's number, which grows from run to run too."""
    is_unbounded: bool = False
    """Whether the flow's input may never end."""
    follows_final_rows: bool = False
    """Whether an earlier run emitted the results of all records so far, and sinks keep them."""
    watermarks: Sequence[int] = ()
    """For each input of a stateful step: any row still to come before this event time is late."""
    defers_windows: bool = False
    """Whether windows that are due wait for a later batch, which is about to follow."""
    read_at: int = NEVER
    sources: Mapping[str, SourceStatus] = {}
    """The sources that steps wait on, by name. A call's batch has none."""
    source_records: SourceRecords | None = None

    @property
    def watermark(self) -> int:
        return min(self.watermarks)


@dataclass
class KeyedState:
    """One part of an operator's state, with the changes since the last checkpoint."""

    values: dict[Any, Any] = field(default_factory=dict)
    """Code that sets a value here, or changes one in place, must `touch` its key."""
    touched: dict[Any, Any] = field(default_factory=dict)
    """The changed keys with their values, so that a checkpoint need not search a large state."""
    removed: set[Any] = field(default_factory=set)

    def touch(self, keys: Collection[Any]) -> None:
        self.touched.update(zip(keys, map(self.values.__getitem__, keys), strict=True))

    def put(self, key: Any, value: Any) -> None:
        self.values[key] = self.touched[key] = value

    def pop(self, key: Any) -> Any:
        self.touched.pop(key, None)
        self.removed.add(key)
        return self.values.pop(key, None)


class LoggedState(Protocol):
    """A part of an operator's state that encodes its own changes, as entries of a log."""

    @property
    def size_bytes(self) -> int: ...

    def take_changes(self) -> Iterable[bytes] | None:
        """Return entries with the changes since the previous call, or None to get a snapshot."""

    def snapshot(self) -> Iterable[bytes]:
        """Return entries with everything."""

    def restore(self, entries: Iterable[bytes], task: int, tasks: int) -> None:
        """Add those keys of one log that belong to this task. The newest entry comes first."""


class PlanContext(NamedTuple):
    """What the planner tells an operator about its place in the flow."""

    is_unbounded: bool
    """Whether the operator's input may never end."""
    consumers: Collection["Operator"]
    queries: Collection["Operator"]
    is_call: bool
    used_columns: UsedColumns
    """The columns of the operator's output that later steps may use."""


class Operator:
    """The logic of one step. Every task works on its own shallow copy.

    The attributes that an operator has once it is planned are fingerprinted: see `fingerprints`.
    """

    accepts_dataframes = False
    """Whether rows may come as `ColumnRows`."""
    needs_columns = False
    """Whether rows must come as `ColumnRows`. A source that it reads then gives columns."""
    gives_columns = False
    """Whether its output is always `ColumnRows`."""
    only_routes = False
    """Whether its output is records of its input, unchanged, so that they keep their types."""
    keeps_times = False
    """Whether each row of its output has the timestamp of the record that it came from."""
    assigns_times = False
    reads_table = False
    """Whether its rows wait for a table: its host, or else its last input."""
    learns_schema = False
    """Whether it gets a `learner` of column types, which are kept with the state."""
    needs_whole_batches = False
    is_broadcast = False
    """Whether every task gets each row."""
    min_batch_size, max_batch_size = 1, 10_000
    """In records. A batch cannot be cut short, so a step that slows down delays all of it."""
    error_handler: ErrorHandler
    learner: "SchemaLearner"
    number: int
    """The number of its step."""
    step_title: str
    task: int
    needs_sequence: bool
    """Whether later steps use the sequence numbers of its output."""

    @property
    def passes_frames(self) -> bool:
        """Whether a frame goes through without becoming records."""
        return self.accepts_dataframes and self.only_routes

    def specialize(self, plan: PlanContext) -> "Operator":
        """Return the operator to run at this place in the flow."""
        return self

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        return input_mode

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        """Return the columns that it reads, if later steps use these."""
        return None


class Stateless(Operator, ABC):
    """An operator that runs in whichever task produces its input."""

    @abstractmethod
    def apply(self, rows: Rows, batch: BatchContext) -> Rows: ...


class ShuffleBuffer:
    """Holds a batch's rows in the task that produced them, until they are sent to another."""

    def __init__(self) -> None:
        self._pieces: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self._pieces.append(rows)

    def take(self, *, is_checkpoint: bool) -> Rows:
        """Return the rows to send after a batch. At a checkpoint, nothing may be held back."""
        pieces, self._pieces = self._pieces, []
        return Rows.gather(pieces)


class Stateful(Operator, ABC):
    """An operator that has tasks of its own, which divide the keys among them."""

    is_single = False
    """Whether one task takes all the keys."""
    turns = Turns.NONE
    has_state = True
    """False for a step that has a stage of its own only to put rows in order."""
    accepts_updates = True
    """Whether the operator makes sense on a stream of updates."""
    keeps_positions = False
    """Whether it emits its rows in the batch of the source records that cause them."""
    follows_event_time = False
    """Whether it gets `time_inputs`, and the status of those sources with each batch."""
    time_inputs: Sequence[TimeInput]
    needs_pickle = False
    """Whether some of the state is not plain data. The operator must then use the `signer`."""
    state: KeyedState
    signer: Signer

    @property
    def is_replicated(self) -> bool:
        """Whether all tasks keep the same state, and only one of them emits a batch's rows."""
        return self.turns is not Turns.NONE

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that shape the state, and so may not change between runs."""
        return {}

    @property
    def has_timers(self) -> bool:
        """Whether the operator has work to do when time passes."""
        return False

    @property
    def needs_order(self) -> bool:
        return True

    @property
    def is_commutative(self) -> bool:
        """Whether its results are the same for any order of the records, also across batches."""
        return False

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return ShuffleBuffer()

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        """Return the rows for each task. If the operator is replicated, the first one emits."""
        return rows.partition(tasks)

    def logged_states(self) -> Mapping[str, LoggedState]:
        """Create the parts of the state that are not a `KeyedState`. Called before `open`."""
        return {}

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        """Load the state. `restore` returns each part by name, as of the last checkpoint."""
        self.state = restore("values")

    @abstractmethod
    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        """Process one batch. Called for every batch, even one with no rows for this task."""

    def output_watermark(self, batch: BatchContext) -> int:
        """Return a lower bound on the event time of the rows that it emits after this batch."""
        return END_OF_TIME

    def prepare_checkpoint(self) -> None:
        """Put into the state whatever is too costly to put there after every batch."""

    def metrics(self) -> Mapping[str, Any]:
        """Return JSON values for `rainband stats` and a job's report."""
        return {}

    def view(self, key: Any) -> Any:
        """Return the key's state as a copy that the user may keep, or None."""
        raise NotImplementedError

    def views(self, keys: Collection[Any]) -> dict[Any, Any]:
        """Like `view`, for many keys. A key with no state may be left out."""
        return {key: self.view(key) for key in keys}

    def entries(self, keys: Collection[Any] | None) -> Iterator[Any]:
        """Return the entries for these keys, or for all keys if `keys` is None."""
        values = self.state.values
        return (
            Entry(key, self.view(key))
            for key in (values if keys is None else keys)
            if key in values
        )


class StateQuery(Operator, ABC):
    """Reads the state of its host, a stateful step, after the host has processed the batch."""

    @abstractmethod
    def query(self, rows: Rows, host: Stateful) -> Rows: ...


class TableListener(Protocol):
    def on_batch(self, table: Any, batch: BatchContext, *, has_changed: bool) -> None:
        """Called after each batch."""


class PanelQuery(StateQuery, ABC):
    """A query for the dashboard. It accepts a host that is up to one checkpoint behind."""

    is_broadcast = True

    def listener(self, restore: Callable[[str], KeyedState]) -> TableListener | None:
        """Return a listener for the host to call, if the query needs the table's history."""
        return None
