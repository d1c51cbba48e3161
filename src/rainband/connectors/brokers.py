"""Shared by the sources and sinks of message brokers: options, decoding, outages and lag."""

import logging
from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, TypeVar

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.source import Reading, Reject
from rainband.formats.serialization import as_json

log = logging.getLogger(__name__)
T = TypeVar("T")

Start = Literal["earliest", "latest"]
IfLost = Literal["stop", "skip"]

_MAX_LIVE_LAG_SECS, _MAX_LIVE_LAG_RECORDS = 10, 10_000


class LossError(RainbandError):
    """A broker has deleted records that were not read yet."""


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def report_loss(loss: str, if_lost: IfLost) -> None:
    """Raise `LossError`, or only log a warning if the user chose to skip lost records."""
    if if_lost == "stop":
        raise LossError(f'{loss}. To go on with what is there, pass if_lost="skip".')
    log.warning("%s. Going on with what is there.", loss)


def decode_each(records: Iterable[Any], decode: Callable[[Any], T], reject: Reject) -> list[T]:
    """Decode each record, and reject those for which `decode` raises."""
    decoded = []
    for record in records:
        try:
            decoded.append(decode(record))
        except Exception as error:
            reject(record, f"{type(error).__name__}: {error}")
    return decoded


def as_bytes(value: object) -> bytes:
    """Return bytes unchanged, text as UTF-8, and anything else as JSON."""
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else as_json(value)


def as_text(content: bytes | None) -> str | None:
    """Return a key or a value as a dead letter shows it."""
    return None if content is None else content.decode(errors="backslashreplace")


class OutageReporter:
    """Marks the source as stalled during an outage, and logs one warning per outage."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def begin(self, problem: str) -> None:
        if not self._reading.is_stalled:
            log.warning("%s Waiting for it.", problem)
        self._reading.is_stalled = True

    def end(self) -> None:
        self._reading.is_stalled = False


def lag_metric(
    secs: float | None, records: int | None, gaps: int, *, is_down: bool
) -> dict[str, Any]:
    """Return one input's entry in a live source's "lag" metric. None means unknown."""
    is_behind = (secs or 0) > _MAX_LIVE_LAG_SECS or (records or 0) > _MAX_LIVE_LAG_RECORDS
    return {
        "behind_secs": None if secs is None else round(max(secs, 0.0), 3),
        "behind_records": records,
        "state": "reconnecting" if is_down else "catching up" if is_behind else "live",
        "gaps": gaps,
    }
