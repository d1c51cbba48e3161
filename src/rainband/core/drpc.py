"""What passes between the caller of a function and the topology that has it."""

import json
from typing import NamedTuple, Protocol

from rainband.core.errors import UsageError

MAX_TEXT_BYTES = 1_000_000
"""For the arguments and for the result. Storm's DRPC server takes little more."""
DEFAULT_TIMEOUT_SECS = 60.0


class Call(NamedTuple):
    args: str
    request: str


class CallDispatcher(Protocol):
    """Where an engine keeps the calls that await an answer. Only the first answer counts."""

    def take(self, function: str) -> Call | None: ...
    def answer(self, request: str, result: str) -> None: ...
    def refuse(self, request: str, cause: str) -> None: ...


def as_call_text(value: object) -> str:
    """Text stays as it is, and any other value becomes JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"a call's arguments and result may each have {MAX_TEXT_BYTES:,} bytes")
    return text


def as_arguments(value: object) -> str:
    try:
        return as_call_text(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"These arguments cannot be sent: {error}.") from None
