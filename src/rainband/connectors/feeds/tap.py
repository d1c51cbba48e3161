"""What one feed is given for one reading: where to put its events, and whom to tell of trouble."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from rainband.connectors.feeds.inbox import Batch, Inbox
from rainband.connectors.feeds.languages import Languages
from rainband.connectors.feeds.recent import Recent
from rainband.connectors.lag import lag_of
from rainband.connectors.posts.post import Deletion, Event

log = logging.getLogger(__name__)
T = TypeVar("T")

BATCH_EVENTS = 1024
ROOM_POLL_SECS = 0.05
_REPORTED_BAD_RECORDS = 20
_QUIET_SECS = 5
"""A service that has sent nothing for so long has nothing more, however old its last event was."""


@dataclass
class Tally:
    """What a feed keeps from one reading to the next."""

    gaps: int = 0
    bad_records: int = 0
    repeats: int = 0
    has_answered: bool = False


class Tap:
    """A feed's position is its `cursor`, which it alone understands, and its recent ids."""

    def __init__(
        self,
        name: str,
        memory: tuple[int, float],
        position: dict[str, Any] | None,
        inbox: Inbox,
        tally: Tally,
        languages: Languages,
    ) -> None:
        self.name, self.tally, self.languages, self._inbox = name, tally, languages, inbox
        self.cursor: Any = position and position["cursor"]
        self.recent = Recent(position["recent"] if position else None, *memory)
        self.peers: Sequence[Tap] = ()
        """Those of the other feeds of the same kind."""
        self.is_closed = False
        self.delivered = 0
        self.late_secs: float | None = None
        """How old the latest event was when it came."""
        self.unread: int | None = None
        """How many more the service has, if it tells."""
        self.down_since: float | None = time.monotonic()
        self.is_outage_reported = False
        self._put_at = time.monotonic()

    # Events.

    @property
    def is_full(self) -> bool:
        return self._inbox.is_full(self.name)

    async def room(self) -> None:
        while self.is_full:
            await asyncio.sleep(ROOM_POLL_SECS)

    def wanted(self, events: Iterable[Event]) -> list[Event]:
        """Those that the choice of languages lets pass."""
        if not self.languages:
            return list(events)
        admit = self.languages.admit
        return [each for each in events if isinstance(each, Deletion) or admit([each.language])]

    def fresh(self, items: Sequence[T], keys: Iterable[str], secs: float) -> list[T]:
        """Those that are not repeats. They must be `put` before anything is awaited."""
        fresh = self.recent.admit(items, keys, secs)
        self.tally.repeats += len(items) - len(fresh)
        return fresh

    def put(
        self, items: Sequence[object], cursor: Any, on_saved: Callable[[], None] | None = None
    ) -> None:
        """The cursor is the place after them, as plain data that is not changed afterwards."""
        self.cursor, self._put_at = cursor, time.monotonic()
        self.delivered += len(items)
        position = {"cursor": cursor, "recent": self.recent.saved}
        packed = msgspec.msgpack.encode(items)
        self._inbox.put(Batch(self.name, packed, len(items), position, on_saved, self._put_at))

    # Trouble.

    def connected(self) -> None:
        if self.is_outage_reported:
            log.info("%s is back.", self.name)
        self.down_since, self.is_outage_reported, self.tally.has_answered = None, False, True

    def disconnected(self) -> None:
        self.down_since = self.down_since or time.monotonic()

    def skip(self, reason: object) -> None:
        self.tally.bad_records += 1
        if self.tally.bad_records <= _REPORTED_BAD_RECORDS:
            log.warning("%s: skipped a message: %.200a.", self.name, str(reason))

    def gap(self, what: str) -> None:
        self.tally.gaps += 1
        log.warning("%s has a gap that could not be filled: %s.", self.name, what)

    def lag(self) -> dict[str, Any]:
        secs, waiting, down_since = self.late_secs, self._inbox.waiting[self.name], self.down_since
        records = None if self.unread is None else self.unread + waiting
        if secs is not None:
            is_quiet = time.monotonic() - self._put_at > _QUIET_SECS
            if is_quiet and not (records or waiting or down_since):
                secs = 0.0
            delay_secs = self._inbox.delay_secs if waiting else 0
            down_secs = time.monotonic() - down_since if down_since else 0
            secs = max(secs, 0.0) + max(delay_secs, down_secs)
        lag = lag_of(secs, records, self.tally.gaps, is_down=bool(down_since))
        return lag | {"state": "catching up"} if self.is_full and not down_since else lag


def keys_of(events: Iterable[Event]) -> list[str]:
    """What tells each from its repeats. An author may return, and withdraw everything again."""
    return [
        (f"\0{each.id}" if each.id else f"\0{each.author} {each.time}")
        if type(each) is Deletion
        else each.id
        for each in events
    ]
