"""How far some files of posts have been read, over all the runs on one state.

The files that one run adds are merged by time, and so are read together, as a *round*. A file is
known by its content, so it may be moved or compressed, and may grow.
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
from rainband.formats.inputs import DamagedInputError, InputFile, wrap_read_errors

TimeIndex = list[tuple[int, float]]
"""Some moments, oldest first: how many events had moved time on, and to when."""

OVERLAP_CHECK_EVENTS = 10
"""So many must be too old, since a few times are often wrong."""
_TIME_INDEX_ENTRIES = 32


def extend_time_index(time_index: TimeIndex, events: Sequence[Event], memory: int) -> TimeIndex:
    """Of the moments that are more than `memory` events ago, it keeps only the last."""
    count, latest = time_index[-1] if time_index else (0, 0.0)
    if (last := _seconds(events[-1])) <= latest or math.isnan(last):
        return time_index
    count += len(events) - bisect_right(events, latest, key=_seconds)
    is_crowded = (
        len(time_index) > 1 and time_index[-1][0] - time_index[-2][0] < memory / _TIME_INDEX_ENTRIES
    )
    time_index = [*time_index[: len(time_index) - is_crowded], (count, last)]
    while len(time_index) > 1 and time_index[1][0] < count - memory:
        del time_index[0]
    return time_index


def check_overlap(time_index: TimeIndex, opening: Sequence[Event], memory: int) -> None:
    if not time_index or time_index[0][0] >= time_index[-1][0] - memory:
        return
    if sum(secs < time_index[0][1] for secs in seconds_of(opening)) == OVERLAP_CHECK_EVENTS:
        reach = datetime.fromtimestamp(time_index[0][1], UTC)
        raise UsageError(
            f"The new files go back to before {reach:%Y-%m-%d %H:%M} UTC, where this state can no "
            "longer tell which posts it has had: leave the older posts out, or use a new state."
        )


def _seconds(event: Event) -> float:
    return seconds_of([event])[0]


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
    """How many earlier rounds took from it."""

    def as_input(self, source: InputFile) -> PostInput:
        as_it_was = InputFile(source.path, source.label, max_bytes=self.content[0])
        return PostInput(as_it_was, self.id_prefix, self.events)


class PostFileOffsets:
    def __init__(self, position: dict[str, Any] | None) -> None:
        position = position or _INITIAL_POSITION
        self.taken: int = position["taken"]
        """How many of the round's events."""
        self._finished: list[tuple[Any, ...]] = position["finished"]
        self._round = [_PostFileOffset(*each) for each in position["round"]]
        self._options: str = position["options"]
        self.time_index: TimeIndex = position["trail"]
        self.id_sequences: IdSequences = dict(position["numberings"])

    @property
    def position(self) -> dict[str, Any]:
        return {
            "finished": self._finished,
            "round": list(map(tuple, self._round)),
            "taken": self.taken,
            "options": self._options,
            "trail": self.time_index,
            "numberings": dict(self.id_sequences),
        }

    def resume_round(self, sources: list[InputFile], options: str) -> list[PostInput]:
        """The inputs of the round that was interrupted, if one was."""
        if self._round and options != self._options:
            raise UsageError(
                "The last run on this state was interrupted: finish it with the same options for "
                "the input's format, columns and dates."
            )
        found = {
            mark: source
            for source, marks in _match(sources, self._round, _open_raw)
            for mark in marks
        }
        for missing in (mark for mark in self._round if mark not in found):
            raise UsageError(
                f"The last run on this state stopped in the middle of {missing.path}: "
                "give that file again, as it was, or use a new state."
            )
        return [mark.as_input(found[mark]) for mark in self._round]

    def begin_round(
        self, sources: list[InputFile], options: str, *, is_alone: bool
    ) -> list[PostInput]:
        """The inputs that have anything new. One that `is_alone` needs no name in its ids."""
        finished = [_PostFileOffset(*each) for each in self._finished]
        filled = [source for source in sources if source.size]
        matched = list(_match(filled, finished, _open_raw, _open_decompressed))
        vanished = set(finished).difference(*(marks for _, marks in matched))
        paths, prefixes = {mark.path for mark in vanished}, {mark.id_prefix for mark in finished}
        self._round, inputs = [], []
        for source, marks in matched:
            path = str(source.path and source.path.resolve())
            with _open_raw(source) as read:
                content = fingerprint(read, source.size)
            if any(mark.content == content for mark in marks):
                continue
            if known := max(marks, key=lambda mark: mark.events, default=None):
                self._round.append(known._replace(path=path, content=content))
            elif path in paths:
                raise UsageError(
                    f"{source.name} was replaced after this state had read it: "
                    "give the new file another name, or use a new state."
                )
            else:
                prefix = "" if is_alone and not finished else source.name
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
        # A file with no posts, such as a bare header, would seem to be the beginning of others.
        ended = [mark._replace(events=each.events) for mark, each in pairs if each.events]
        outdated = {(mark.path, mark.id_prefix) for mark in ended}
        kept = [each for each in self._finished if (each[0], each[2]) not in outdated]
        self._finished, self._round, self.taken = kept + list(map(tuple, ended)), [], 0


def rewind_position(position: dict[str, Any], events: int) -> dict[str, Any]:
    """The position that was so many events earlier, in the same round."""
    return position | {"taken": position["taken"] - events}


def _match(
    sources: Iterable[InputFile],
    marks: list[_PostFileOffset],
    *ways: Callable[[InputFile], AbstractContextManager[ReadAt]],
) -> Iterator[tuple[InputFile, list[_PostFileOffset]]]:
    """Each source, with the marks of the files that it begins with, read in any of these ways."""
    by_head = defaultdict(list)
    for mark in marks:
        by_head[mark.content[1]].append(mark)
    for source in sources:
        own: list[_PostFileOffset] = []
        for way in ways if marks else ():
            with suppress(DamagedInputError), way(source) as read:
                alike = (mark for head in possible_heads(read) for mark in by_head[head])
                own += (mark for mark in alike if matches(read, mark.content))
        yield source, own


@contextmanager
def _open_raw(source: InputFile) -> Iterator[ReadAt]:
    with source.open_raw() as file, wrap_read_errors(source.name):
        yield file.read_at


@contextmanager
def _open_decompressed(source: InputFile) -> Iterator[ReadAt]:
    """So that a file is known when it has been compressed since, as logs are."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    with InputFile(source.path).open() as file:
        yield read
