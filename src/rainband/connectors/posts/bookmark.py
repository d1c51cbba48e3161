"""How far some files of posts have been read, over all the runs on one state.

The files that one run adds are merged by time, and so are read together, as a *round*. A file is
known by its content, so it may be moved or compressed, and may grow.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

from rainband.connectors.files.fingerprint import (
    Fingerprint,
    Read,
    fingerprint,
    matches,
    possible_heads,
)
from rainband.connectors.files.sources import DamagedInputError, Source, explaining_reads
from rainband.connectors.posts.numberings import Numberings
from rainband.connectors.posts.overlap import Trail
from rainband.connectors.posts.reader import Input
from rainband.core.errors import UsageError

_BEGINNING: dict[str, Any] = {
    "finished": [],
    "round": [],
    "taken": 0,
    "options": "",
    "trail": [],
    "numberings": {},
}


class Mark(NamedTuple):
    path: str
    content: Fingerprint
    id_prefix: str
    events: int
    """How many earlier rounds took from it."""

    def as_input(self, source: Source) -> Input:
        as_it_was = Source(source.path, source.label, most_bytes=self.content[0])
        return Input(as_it_was, self.id_prefix, self.events)


class Bookmark:
    def __init__(self, position: dict[str, Any] | None) -> None:
        position = position or _BEGINNING
        self.taken: int = position["taken"]
        """How many of the round's events."""
        self._finished: list[tuple[Any, ...]] = position["finished"]
        self._round = [Mark(*each) for each in position["round"]]
        self._options: str = position["options"]
        self.trail: Trail = position["trail"]
        self.numberings: Numberings = dict(position["numberings"])

    @property
    def position(self) -> dict[str, Any]:
        return {
            "finished": self._finished,
            "round": list(map(tuple, self._round)),
            "taken": self.taken,
            "options": self._options,
            "trail": self.trail,
            "numberings": dict(self.numberings),
        }

    def resume_round(self, sources: list[Source], options: str) -> list[Input]:
        """The inputs of the round that was interrupted, if one was."""
        if self._round and options != self._options:
            raise UsageError(
                "The last run on this state was interrupted: finish it with the same options for "
                "the input's format, columns and dates."
            )
        found = {
            mark: source
            for source, marks in _match(sources, self._round, _as_it_is)
            for mark in marks
        }
        for missing in (mark for mark in self._round if mark not in found):
            raise UsageError(
                f"The last run on this state stopped in the middle of {missing.path}: "
                "give that file again, as it was, or use a new state."
            )
        return [mark.as_input(found[mark]) for mark in self._round]

    def begin_round(self, sources: list[Source], options: str, *, is_alone: bool) -> list[Input]:
        """The inputs that have anything new. One that `is_alone` needs no name in its ids."""
        finished = [Mark(*each) for each in self._finished]
        filled = [source for source in sources if source.size]
        matched = list(_match(filled, finished, _as_it_is, _unpacked))
        vanished = set(finished).difference(*(marks for _, marks in matched))
        paths, prefixes = {mark.path for mark in vanished}, {mark.id_prefix for mark in finished}
        self._round, inputs = [], []
        for source, marks in matched:
            path = str(source.path and source.path.resolve())
            with _as_it_is(source) as read:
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
                self._round.append(Mark(path, content, prefix, 0))
            inputs.append(self._round[-1].as_input(source))
        if matched and not inputs and options != self._options:
            raise UsageError(
                "This state has read these files already, and other options for their format, "
                "columns or dates cannot change that: use a new state."
            )
        self._options = options
        return inputs

    def end_round(self, inputs: list[Input]) -> None:
        pairs = zip(self._round, inputs, strict=True)
        # A file with no posts, such as a bare header, would seem to be the beginning of others.
        ended = [mark._replace(events=each.events) for mark, each in pairs if each.events]
        outdated = {(mark.path, mark.id_prefix) for mark in ended}
        kept = [each for each in self._finished if (each[0], each[2]) not in outdated]
        self._finished, self._round, self.taken = kept + list(map(tuple, ended)), [], 0


def stepped_back(position: dict[str, Any], events: int) -> dict[str, Any]:
    """The position that was so many events earlier, in the same round."""
    return position | {"taken": position["taken"] - events}


def _match(
    sources: Iterable[Source],
    marks: list[Mark],
    *ways: Callable[[Source], AbstractContextManager[Read]],
) -> Iterator[tuple[Source, list[Mark]]]:
    """Each source, with the marks of the files that it begins with, read in any of these ways."""
    by_head = defaultdict(list)
    for mark in marks:
        by_head[mark.content[1]].append(mark)
    for source in sources:
        own: list[Mark] = []
        for way in ways if marks else ():
            with suppress(DamagedInputError), way(source) as read:
                alike = (mark for head in possible_heads(read) for mark in by_head[head])
                own += (mark for mark in alike if matches(read, mark.content))
        yield source, own


@contextmanager
def _as_it_is(source: Source) -> Iterator[Read]:
    with source.open_raw() as file, explaining_reads(source.name):
        yield file.read_at


@contextmanager
def _unpacked(source: Source) -> Iterator[Read]:
    """So that a file is known when it has been compressed since, as logs are."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    with Source(source.path).open() as file:
        yield read
