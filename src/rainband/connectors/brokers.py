"""What the connectors of Kafka and Redis have in common."""

import logging
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any, Literal, TypeVar

import msgspec

from rainband.connectors.encoding import as_json
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.source import Reading, Reject

log = logging.getLogger(__name__)
T = TypeVar("T")

Start = Literal["earliest", "latest"]
IfLost = Literal["stop", "skip"]

_DEEPEST = 200


class LossError(RainbandError):
    """A broker no longer has what was to be read next."""


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def report_loss(loss: str, if_lost: IfLost) -> None:
    """Return only if the user has chosen to go on."""
    if if_lost == "stop":
        raise LossError(f'{loss}. To go on with what is there, pass if_lost="skip".')
    log.warning("%s. Going on with what is there.", loss)


def decode_each(records: Iterable[Any], decode: Callable[[Any], T], reject: Reject) -> list[T]:
    decoded = []
    for record in records:
        try:
            decoded.append(decode(record))
        except Exception as error:
            reject(record, f"{type(error).__name__}: {error}")
    return decoded


def decode_json(content: bytes) -> Any:
    """A value that is nested too deeply to be saved, or sent to a task, would stop the job."""
    value = msgspec.json.decode(content)
    if len(content) > 2 * _DEEPEST and content.count(b"[") + content.count(b"{") > _DEEPEST:
        level = [value]
        for _ in range(_DEEPEST):
            children = chain.from_iterable(it.values() if type(it) is dict else it for it in level)
            if not (level := [each for each in children if isinstance(each, list | dict)]):
                return value
        raise ValueError(f"it is nested over {_DEEPEST} deep")
    return value


def as_bytes(value: object) -> bytes:
    """Bytes as they are, text as UTF-8, and anything else as JSON."""
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else as_json(value)


class Outage:
    """Tells the flow of an outage, and warns the user once for each."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def begin(self, problem: str) -> None:
        if not self._reading.is_stalled:
            log.warning("%s Waiting for it.", problem)
        self._reading.is_stalled = True

    def end(self) -> None:
        self._reading.is_stalled = False
