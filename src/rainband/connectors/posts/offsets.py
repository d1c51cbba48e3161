"""The position of a source of post files: what has been read, over all the runs on one state.

The files that one run adds are merged by time, and so are read together, as a *round*. A file is
identified by its content, so it may be moved or compressed, and may grow.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rainband.connectors.files.fingerprint import (
    Fingerprint,
    ReadAt,
    fingerprint,
    matches,
    possible_heads,
)
from rainband.connectors.posts.post import Event, seconds_of
from rainband.connectors.posts.reader import IdSequences, PostInput
from rainband.core.errors import UsageError
from rainband.formats import workbooks
from rainband.formats.inputs import DamagedInputError, InputFile, wrap_read_errors

TimeIndex = list[tuple[int, float]]
"""Samples of progress, oldest first: how many events had advanced the time, and to what time."""

OVERLAP_CHECK_EVENTS = 10
"""How many leading events must all be too old to reject a file: a few times are often wrong."""
_TIME_INDEX_ENTRIES = 32

_INITIAL_POSITION: dict[str, Any] = {
    "finished": [],
    "round": [],
    "taken": 0,
    "options": "",
    "trail": [],
    "numberings": {},
}


class _PostFileOffset(NamedTuple):
    path: str
    content: Fingerprint
    id_prefix: str
    events: int
    """How many events earlier rounds read from the file."""

    def as_input(self, source: InputFile) -> PostInput:
        truncated = InputFile(source.path, source.label, max_bytes=self.content[0])
        return PostInput(truncated, self.id_prefix, self.events)


class PostFileOffsets:
    """The files of finished rounds, and the progress of the current round."""

    def __init__(self, position: dict[str, Any] | None) -> None:
        position = position or _INITIAL_POSITION
        self.taken: int = position["taken"]
        """How many of the current round's events have been read."""
        self._finished: list[tuple[Any, ...]] = position["finished"]
        self._round = [_PostFileOffset(*item) for item in position["round"]]
        self._options: str = position["options"]
        self.time_index: TimeIndex = position["trail"]
        self.id_sequences: IdSequences = dict(position["numberings"])
        self.earlier_ids: bytes = position.get("ids", b"")
        """Some ids from finished rounds, with checksums of their texts."""

    @property
    def position(self) -> dict[str, Any]:
        return {
            "finished": self._finished,
            "round": list(map(tuple, self._round)),
            "taken": self.taken,
            "options": self._options,
            "trail": self.time_index,
            "numberings": dict(self.id_sequences),
            "ids": self.earlier_ids,
        }

    def resume_round(self, sources: list[InputFile], options: str) -> list[PostInput]:
        """Return the inputs of the interrupted round, or an empty list if there is none."""
        if self._round and options != self._options:
            raise UsageError(
                "The last run on this state was interrupted: finish it with the same options for "
                "the input's format, columns and dates."
            )
        found = {
            offset: source
            for source, offsets in _match(sources, self._round, _open_raw)
            for offset in offsets
        }
        for missing in (offset for offset in self._round if offset not in found):
            raise UsageError(
                f"The last run on this state stopped in the middle of {missing.path}: "
                "give that file again, as it was, or use a new state."
            )
        return [offset.as_input(found[offset]) for offset in self._round]

    def begin_round(
        self, sources: list[InputFile], options: str, *, is_only_input: bool
    ) -> list[PostInput]:
        """Return the inputs that have new content. A sole input needs no prefix in its ids."""
        finished = [_PostFileOffset(*item) for item in self._finished]
        non_empty = [source for source in sources if source.size]
        matched = list(_match(non_empty, finished, _open_raw, _open_decompressed))
        vanished = set(finished).difference(*(offsets for _, offsets in matched))
        paths = {offset.path for offset in vanished}
        prefixes = {offset.id_prefix for offset in finished}
        self._round, inputs = [], []
        for source, offsets in matched:
            path = str(source.path and source.path.resolve())
            with _open_raw(source) as read:
                content = fingerprint(read, source.size)
            if any(offset.content == content for offset in offsets):
                continue
            if known := max(offsets, key=lambda offset: offset.events, default=None):
                self._round.append(known._replace(path=path, content=content))
            elif path in paths:
                raise UsageError(
                    f"{source.name} was replaced after this state had read it: "
                    "give the new file another name, or use a new state."
                )
            else:
                prefix = "" if is_only_input and not finished else source.name
                prefix += f"({len(finished)})" * (prefix in prefixes)
                self._round.append(_PostFileOffset(path, content, prefix, 0))
            inputs.append(self._round[-1].as_input(source))
        if matched and not inputs and options != self._options:
            raise UsageError(
                "This state has read these files already, and other options for their format, "
                "columns or dates cannot change that: use a new state."
            )
        self._options = options
        return inputs

    def end_round(self, inputs: list[PostInput]) -> None:
        pairs = zip(self._round, inputs, strict=True)
        # A file with no posts, such as a bare header, would match the start of other files.
        ended = [offset._replace(events=item.events) for offset, item in pairs if item.events]
        outdated = {(offset.path, offset.id_prefix) for offset in ended}
        retained = [item for item in self._finished if (item[0], item[2]) not in outdated]
        self._finished, self._round, self.taken = retained + list(map(tuple, ended)), [], 0


def rewind_position(position: dict[str, Any], events: int) -> dict[str, Any]:
    """Return the position this many events earlier, within the same round."""
    return position | {"taken": position["taken"] - events}


def extend_time_index(
    time_index: TimeIndex, events: Sequence[Event], dedup_events: int
) -> TimeIndex:
    """Add a sample for these events. Keep only one sample from over `dedup_events` events ago."""
    count, latest = time_index[-1] if time_index else (0, 0.0)
    if (last := _seconds(events[-1])) <= latest or math.isnan(last):
        return time_index
    count += len(events) - bisect_right(events, latest, key=_seconds)
    is_too_close = (
        len(time_index) > 1
        and time_index[-1][0] - time_index[-2][0] < dedup_events / _TIME_INDEX_ENTRIES
    )
    time_index = [*time_index[: len(time_index) - is_too_close], (count, last)]
    while len(time_index) > 1 and time_index[1][0] < count - dedup_events:
        del time_index[0]
    return time_index


def check_overlap(time_index: TimeIndex, first_events: Sequence[Event], dedup_events: int) -> None:
    """Reject new files that go back further than the flow remembers ids.

    If they overlap earlier files, as a rolling export does, duplicates would pass for new posts.
    """
    if not time_index or time_index[0][0] >= time_index[-1][0] - dedup_events:
        return
    if sum(secs < time_index[0][1] for secs in seconds_of(first_events)) == OVERLAP_CHECK_EVENTS:
        horizon = datetime.fromtimestamp(time_index[0][1], UTC)
        raise UsageError(
            f"The new files go back to before {horizon:%Y-%m-%d %H:%M} UTC, where this state can "
            "no longer tell which posts it has had: leave the older posts out, or use a new state."
        )


def _seconds(event: Event) -> float:
    return seconds_of([event])[0]


def _match(
    sources: Iterable[InputFile],
    offsets: list[_PostFileOffset],
    *openers: Callable[[InputFile], AbstractContextManager[ReadAt]],
) -> Iterator[tuple[InputFile, list[_PostFileOffset]]]:
    """Yield each input with the offsets whose content it begins with, under any of the openers."""
    by_head = defaultdict(list)
    for offset in offsets:
        by_head[offset.content[1]].append(offset)
    for source in sources:
        matched_offsets: list[_PostFileOffset] = []
        # A workbook is never a compressed copy, and may not open without its sheet's name.
        is_workbook = source.path and source.path.name.lower().endswith(workbooks.SUFFIXES)
        for opener in (openers[:1] if is_workbook else openers) if offsets else ():
            with suppress(DamagedInputError), opener(source) as read:
                candidates = (offset for head in possible_heads(read) for offset in by_head[head])
                matched_offsets += (
                    offset for offset in candidates if matches(read, offset.content)
                )
        yield source, matched_offsets


@contextmanager
def _open_raw(source: InputFile) -> Iterator[ReadAt]:
    with source.open_raw() as file, wrap_read_errors(source.name):
        yield file.read_at


@contextmanager
def _open_decompressed(source: InputFile) -> Iterator[ReadAt]:
    """Open the content, to recognize a file that was compressed after it was read."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    with InputFile(source.path).open() as file:
        yield read
