"""Decodes the messages of both of Jetstream's protocols. It does no I/O."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import msgspec

from rainband.connectors.feeds.limits import LONGEST_ADDRESS, LONGEST_NAME
from rainband.connectors.feeds.tap import Tap
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.services import BLUESKY_POST

_YEARS = range(1971, 5000)

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=10**15)]  # As a cursor, more would be a time.
_Name = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
_Key = Annotated[str, msgspec.Meta(max_length=LONGEST_ADDRESS // 2)]  # An id has a name too.


class _Record(msgspec.Struct, gc=False):
    text: str = ""
    langs: list[_Name] | None = None


class _Commit(msgspec.Struct, gc=False):
    rev: str = ""
    operation: str = ""
    collection: str = ""
    rkey: _Key = ""
    record: _Record | None = None


class _Account(msgspec.Struct, gc=False):
    active: bool = True
    status: str | None = None


class _Sync(msgspec.Struct, gc=False):
    rev: str = ""


class _Payload(_Commit, gc=False):
    did: _Name = ""
    seq: _Number | None = None
    time: _Time | None = None
    account: _Account | None = None
    sync: _Sync | None = None
    name: str | None = None


class _MessageV2(msgspec.Struct, gc=False):
    payload: _Payload | None = None


class _MessageV1(msgspec.Struct, gc=False):
    did: _Name
    time_us: Annotated[int, msgspec.Meta(gt=0, lt=10**17)]
    seq: _Number | None = msgspec.field(name="cursor", default=None)
    commit: _Commit | None = None
    account: _Account | None = None


_decode_v1 = msgspec.json.Decoder(_MessageV1).decode
_decode_v2 = msgspec.json.Decoder(_MessageV2).decode


class Mark(NamedTuple):
    """Where a message stands in a server's stream. The old server has no sequence numbers."""

    seq: int | None
    time: datetime


class Decoder:
    """For one connection. What it is told was `read` before is dropped."""

    def __init__(self, tap: Tap, *, is_v2: bool, read: Mark | None) -> None:
        self.first: Mark | None = None
        self.last: Mark | None = None
        self.is_outdated = False
        """Whether the server has said that its history does not reach back to the cursor."""
        self._tap, self._is_v2, self._read = tap, is_v2, read
        self._repair: tuple[str, str] | None = None
        """The author and revision of the last repair, which brings all their old posts again."""

    def events(self, messages: Iterable[bytes]) -> list[Event]:
        events: list[Event] = []
        languages, name = self._tap.languages or None, self._tap.name
        message: _MessageV1 | _Payload | None
        commit: _Commit | None
        last = None
        for text in messages:
            try:
                if not self._is_v2:
                    message = _decode_v1(text)
                    commit, time = (
                        message.commit,
                        datetime.fromtimestamp(message.time_us / 1e6, UTC),
                    )
                elif (message := _decode_v2(text).payload) and message.time:
                    commit, time = message, message.time
                    if time.year not in _YEARS:
                        raise ValueError("its time is out of range")
                    if message.sync:
                        self._repair = message.did, message.sync.rev
                else:
                    self.is_outdated |= message is not None and message.name == "OutdatedCursor"
                    continue
            except (ValueError, RecursionError) as error:
                self._tap.skip(error)
                continue
            if self.first is None:
                self.first = Mark(message.seq, time)
            if self._read and self._is_repeat(self._read, message.seq, time):
                continue
            last, did = (message.seq, time), message.did
            if commit and commit.collection == BLUESKY_POST:
                uri, record = f"at://{did}/{BLUESKY_POST}/{commit.rkey}", commit.record
                if commit.operation == "create" and record:
                    if self._repair == (did, commit.rev):
                        self._tap.tally.repeats += 1
                    elif languages is None or languages.admit(record.langs or ()):
                        link = f"https://bsky.app/profile/{did}/post/{commit.rkey}"
                        language = record.langs[0] if record.langs else None
                        events.append(Post(uri, record.text, time, did, name, link, language))
                elif commit.operation == "delete":
                    events.append(Deletion(uri, time))
            elif (
                (account := message.account) and not account.active and account.status == "deleted"
            ):
                events.append(Deletion("", time, did))
        self.last = Mark(*last) if last else self.last
        return events

    def _is_repeat(self, read: Mark, seq: int | None, time: datetime) -> bool:
        """The time must agree, since a server that was rebuilt may number its events afresh."""
        if seq is not None and read.seq is not None and seq <= read.seq and time <= read.time:
            self._tap.tally.repeats += 1
            return True
        self._read = None
        return False
