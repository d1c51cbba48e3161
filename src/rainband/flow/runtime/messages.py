"""What the tasks of a flow send one another."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from rainband.core.errors import ComponentError
from rainband.core.streams import Stream
from rainband.flow.operators.guard import Tally
from rainband.flow.operators.rows import Rows
from rainband.flow.times import END_OF_TIME, NEVER

PARTS = Stream(["part"], direct=True)
_PART_BYTES = 1 << 20


class Request(NamedTuple):
    function: str
    args: str
    id: str


class Batch(NamedTuple):
    attempt: int
    first: int
    """The number of this attempt's first batch. All that the store has from before is committed."""
    number: int
    time: int
    quiet: int = 0
    is_checkpoint: bool = False
    is_last: bool = False
    """Whether the input has ended. Only calls may follow."""
    is_repeat: bool = False
    """Whether it is the last, and nothing was read since an earlier run's last."""
    is_pause: bool = False
    """Whether it is the checkpoint with which the job comes to rest, before the input's end."""
    is_handover: bool = False
    """Whether it is the checkpoint from which other workers go on."""
    request: Request | None = None


class Delivery(NamedTuple):
    step: int
    input: int
    rows: Rows
    """For the first stage, their values are what the source read, not yet decoded."""


class Load(NamedTuple):
    """All that one task has for another in one batch."""

    deliveries: Sequence[Delivery]
    watermark: int = NEVER
    tally: Tally | None = None
    records: int = 0
    """For the dashboard: how many the sender has for the whole stage, before any combining."""
    oldest_held: int = END_OF_TIME


class Part(NamedTuple):
    batch: Batch
    sender: int
    sequence: int
    total: int
    content: Any
    """A whole `Load`, or some of its bytes."""


def as_parts(batch: Batch, sender: int, load: Load, *, as_bytes: bool) -> list[Part]:
    """Storm needs small tuples, and must never be left to drop one that it cannot encode."""
    if not as_bytes:
        return [Part(batch, sender, 0, 1, load)]
    content = encode(load)
    starts = range(0, len(content), _PART_BYTES)
    return [
        Part(batch, sender, sequence, len(starts), content[start : start + _PART_BYTES])
        for sequence, start in enumerate(starts)
    ]


def encode(load: Load) -> bytes:
    try:
        return pickle.dumps(load, 5)
    except Exception as error:
        raise ComponentError(f"A record cannot be pickled, so it cannot travel: {error}") from None


def as_load(contents: list[Any]) -> Load:
    load: Load = contents[0] if isinstance(contents[0], Load) else pickle.loads(b"".join(contents))
    return load
