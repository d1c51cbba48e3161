"""One input's records, as posts and deletions."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from rainband.connectors.files.json_records import JsonLines
from rainband.connectors.files.sources import DamagedInputError, Source
from rainband.connectors.files.text import BadRecord
from rainband.connectors.files.time_columns import dated_columns
from rainband.connectors.files.times import TimeReader, evident_day_first
from rainband.connectors.posts.columns import find_columns
from rainband.connectors.posts.formats import ReadOptions, read_records
from rainband.connectors.posts.post import Event, Post
from rainband.connectors.posts.shapes import Shapes
from rainband.connectors.posts.tidy import TidyLines
from rainband.core.errors import UsageError

log = logging.getLogger(__name__)

PATIENCE_RECORDS = 1000
"""An input is refused if this many records bring no post, or lack a column that was named."""

_BLOCK_EVENTS = 500
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?e\+\d{2,3}", re.IGNORECASE)


class Parser:
    """Reads once. `skip(place, reason)` is told of each bad record.

    A post without an id is given `id_prefix`, "#" and its number among the input's posts.
    """

    def __init__(
        self, source: Source, options: ReadOptions, id_prefix: str, skip: Callable[[str, str], None]
    ) -> None:
        self.times = TimeReader(self._is_day_first)
        self._source, self._options, self._id_prefix, self._skip = source, options, id_prefix, skip
        self._feed = source.path.name if source.path else "stdin"
        self._shapes = Shapes(options.columns, self._feed, self.times.read)
        self._tidy: TidyLines | None = None
        self._line = self._records = self._events = 0
        self._first_fault: str | None = None
        self._has_rounded_ids = False

    def blocks(self) -> Iterator[list[Event]]:
        """A pipe's events come as soon as they are read, since the next may be long in coming."""
        size = 1 if self._source.is_pipe else _BLOCK_EVENTS
        block: list[Event] = []
        try:
            for line, record in read_records(self._source, self._options):
                is_lines = isinstance(record, JsonLines)
                block += self._read_lines(record) if is_lines else self._read_each([(line, record)])
                if len(block) >= size:
                    yield block
                    block = []
        except DamagedInputError:
            yield block
            raise
        if self._records:
            self._check_understood()
        yield block

    def _read_lines(self, lines: JsonLines) -> Iterable[Event]:
        if self._tidy and (posts := self._tidy.posts(lines, self._feed)):
            self._events += len(posts)
            return posts
        records = list(lines.values())
        events = list(self._read_each(records))
        if events and not self._tidy:
            self._tidy = TidyLines(records[-1][1], self._options.columns)
        return events

    def _read_each(self, block: Iterable[tuple[int, Any]]) -> Iterator[Event]:
        for self._line, record in block:
            for event in self._shapes.read(record):
                if isinstance(event, BadRecord):
                    self._first_fault = self._first_fault or f"at line {self._line}, {event.reason}"
                    self._skip(f"{self._source.name}:{self._line}", event.reason)
                    continue
                self._events += 1
                if self._events == 1 and event.time is None and isinstance(record, dict):
                    self._refuse_rival_dates(record)
                if isinstance(event, Post) and (not event.id or self._is_rounded(event.id)):
                    event = msgspec.structs.replace(event, id=f"{self._id_prefix}#{self._events}")
                yield event
            self._records += 1
            if self._records == PATIENCE_RECORDS:
                self._check_understood()

    def _check_understood(self) -> None:
        name = self._source.name
        for role, column in self._shapes.unseen_columns.items():
            raise UsageError(f"{name} has no column {column!r}: correct --{role}-column.")
        if self._first_fault and not self._events:
            raise UsageError(f"{name} has no posts: {self._first_fault}.")
        if 2 * self.times.unusable > self._events > 0:
            raise UsageError(
                f"{name} has times such as {self.times.last_unusable!r:.60}, which cannot be read: "
                "save them as in 2030-04-03 12:00:00, or pass --time-column='' to do without."
            )

    def _refuse_rival_dates(self, record: dict[str, Any]) -> None:
        chosen = self._options.columns
        paths = find_columns(record, chosen)
        others = {name: value for name, value in record.items() if [name] not in paths.values()}
        if "time" not in {*chosen, *paths} and len(rivals := sorted(dated_columns(others))) > 1:
            raise UsageError(
                f"{self._source.name} has dates in both {rivals[0]!r:.60} and {rivals[1]!r:.60}: "
                "name the posts' own with --time-column, or pass --time-column='' to do without."
            )

    def _is_rounded(self, post_id: str) -> bool:
        """Ids such as 9.01657E+17 would make different posts look like repeats."""
        is_rounded = bool(_ROUNDED_ID.fullmatch(post_id))
        if is_rounded and not self._has_rounded_ids:
            self._has_rounded_ids = True
            place = f"{self._source.name}:{self._line}"
            log.warning("%s: ids such as %s were rounded, so posts are numbered.", place, post_id)
        return is_rounded

    def _is_day_first(self, date: str) -> bool:
        if self._options.day_first is not None:
            return self._options.day_first
        evidence = () if self._source.is_pipe else map(evident_day_first, self._spelled_times())
        if (day_first := next((each for each in evidence if each is not None), None)) is None:
            raise UsageError(
                f"{self._source.name}:{self._line}: {date!r} could be either way round: "
                "pass --day-first or --month-first."
            )
        return day_first

    def _spelled_times(self) -> Iterator[str]:
        """From a second reading of the file."""
        times: list[Any] = []
        shapes = Shapes(self._options.columns, "", times.append)
        with suppress(DamagedInputError):
            for _, record in read_records(Source(self._source.path), self._options):
                is_lines = isinstance(record, JsonLines)
                shapes.read([value for _, value in record.values()] if is_lines else record)
                yield from map(str, times)
                times.clear()
