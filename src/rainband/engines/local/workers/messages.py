"""What the foreman and the workers say to each other."""

from collections.abc import Mapping
from typing import NamedTuple

from rainband.core.calls import Call
from rainband.core.runtime.frames import Frame
from rainband.engines.local.engine import TaskState

Address = str


class Peers(NamedTuple):
    addresses: list[Address | None]
    """By worker, or None while it is down."""


class Poll(NamedTuple):
    number: int
    active: bool
    stopping: bool
    handing_over: bool
    input_over: bool


class Finish(NamedTuple):
    component: str


class Close(NamedTuple):
    pass


class Ask(NamedTuple):
    function: str
    call: Call


# From a worker to the foreman, as are log records and errors.


class Listening(NamedTuple):
    address: Address


class Exhausted(NamedTuple):
    """A spout is done, so a `Poll` is worth its while."""


class Status(NamedTuple):
    """The answer to a `Poll`."""

    tasks: Mapping[int, TaskState]
    is_idle: bool
    frames: int
    """How many it has sent and received. If that holds still everywhere, none is on its way."""
    poll: int


class Answer(NamedTuple):
    given_at: float
    """By `perf_counter`, since on Windows `monotonic` may stand still for 16 ms."""
    request: str
    text: str
    succeeded: bool


# Between workers.


class Transfer(NamedTuple):
    task: int
    frame: Frame
    sender: Address
    number: int | None
    """For `Settled`, if a spout is tracking the frame."""


class Taken(NamedTuple):
    """The task has worked through one more of the sender's frames."""

    task: int
    by: Address


class Settled(NamedTuple):
    """The outcome of a frame, and of all that was anchored to it."""

    number: int
    succeeded: bool
