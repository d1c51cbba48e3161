"""The three kinds of operator: stateless ones, stateful ones, and visitors of others' state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Entry
from rainband.flow.times import END_OF_TIME, NEVER
from rainband.state.store import Signer


class ChangelogMode(Enum):
    """What a stream's rows are to one another."""

    APPEND = auto()
    """Each is a new fact."""
    UPDATES = auto()
    """Each outdates an earlier one."""
    FINAL = auto()
    """They are a whole table, and come together when the input ends."""
    CALL = auto()
    """They belong to one call of a function."""


class BatchContext(NamedTuple):
    """A batch, as its operators see it. Times are in microseconds."""

    time: int
    idle_time: int = 0
    """How long the sources waited for input since the batch before."""
    is_last: bool = False
    watermark: int = NEVER
    """Windows that end by this event time are complete."""
    is_pause: bool = False
    watermark_hold: int = END_OF_TIME
    """No row that a join further up still has to give, in this batch or later, is older."""


@dataclass
class KeyedState:
    values: dict[Any, Any] = field(default_factory=dict)
    """Whoever sets a value here, or alters one in place, must `touch` its key."""
    touched: dict[Any, Any] = field(default_factory=dict)
    """With their values, which spares a save from searching a large state for them."""
    removed: set[Any] = field(default_factory=set)

    def touch(self, keys: Collection[Any]) -> None:
        self.touched.update(zip(keys, map(self.values.__getitem__, keys), strict=True))

    def put(self, key: Any, value: Any) -> None:
        self.values[key] = self.touched[key] = value

    def pop(self, key: Any) -> Any:
        self.touched.pop(key, None)
        self.removed.add(key)
        return self.values.pop(key, None)


class PlanContext(NamedTuple):
    """What an operator learns of the finished flow."""

    is_unbounded: bool
    """Whether its input may never end."""
    consumers: Collection["Operator"]
    queries: Collection["Operator"]
    is_call: bool


class Operator:
    """The flow holds one for each step, and every task works on a shallow copy of it."""

    accepts_dataframes = False
    needs_whole_batches = False
    is_broadcast = False
    """Whether every task gets each row."""
    min_batch_size, max_batch_size = 1, 10_000
    """In records. A batch cannot be cut short, so a step that turns slow holds it all up."""
    error_handler: ErrorHandler
    number: int
    """The step's."""

    def specialize(self, plan: PlanContext) -> "Operator":
        """The operator to use in this setting."""
        return self

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        return input_mode


class Stateless(Operator, ABC):
    """It runs in the task that has its input."""

    @abstractmethod
    def apply(self, rows: Rows, batch: BatchContext) -> Rows: ...


class ShuffleBuffer:
    """Holds a batch's rows in the task that made them, until they leave for another."""

    def __init__(self) -> None:
        self._pieces: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self._pieces.append(rows)

    def take(self, *, is_checkpoint: bool) -> Rows:
        """Called after each batch. Only at a checkpoint must it give up all that it has."""
        pieces, self._pieces = self._pieces, []
        return Rows.gather(pieces)


class Stateful(Operator, ABC):
    """It has tasks of its own, which divide the keys among them."""

    is_single = False
    """Whether one task takes all the keys."""
    accepts_updates = True
    """Whether it makes sense on a stream of updates."""
    watermark = NEVER
    """For the stage that follows."""
    watermark_hold = END_OF_TIME
    """For all the stages that follow."""
    needs_pickle = False
    """Whether some of its state is not plain data. It must then use the `signer`."""
    state: KeyedState
    signer: Signer

    @property
    def settings(self) -> dict[str, Any]:
        """Those that shape its state, and so may not change between runs."""
        return {}

    @property
    def has_timers(self) -> bool:
        """Whether it has work to do when time passes."""
        return False

    @property
    def needs_order(self) -> bool:
        return True

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return ShuffleBuffer()

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        """`restore` gives each part of its state, by name, as of the last checkpoint."""
        self.state = restore("values")

    @abstractmethod
    def step(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        """Called for every batch, even one that brings it no rows."""

    def prepare_checkpoint(self) -> None:
        """Put into its state what would cost too much to put there after every batch."""

    def metrics(self) -> Mapping[str, Any]:
        """JSON values, for `rainband stats` and a job's report."""
        return {}

    def view(self, key: Any) -> Any:
        """What it holds for the key, or None, as a copy that the user may keep."""
        raise NotImplementedError

    def entries(self, keys: Collection[Any] | None) -> Iterator[Any]:
        """What it holds for these keys, or for all."""
        held = self.state.values
        return (
            Entry(key, self.view(key)) for key in (held if keys is None else keys) if key in held
        )


class StateQuery(Operator, ABC):
    """It runs in the tasks of a stateful step, after that step has had the batch."""

    @abstractmethod
    def query(self, rows: Rows, host: Stateful) -> Rows: ...


class TableListener(Protocol):
    def on_batch(self, table: Any, batch: BatchContext, *, has_changed: bool) -> None:
        """Called after each batch."""


class PanelQuery(StateQuery, ABC):
    """It visits for the dashboard, so its host may be as much as a checkpoint behind."""

    is_broadcast = True

    def listener(self, restore: Callable[[str], KeyedState]) -> TableListener | None:
        """For a table's task to run, if the onlooker needs to know what came before its visit."""
        return None
