"""Parses one input into posts and deletions, with a fast path for flat JSON lines."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice, repeat
from operator import attrgetter, lt
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.posts.columns import PostColumns
from rainband.connectors.posts.detection import ReadOptions, read_records
from rainband.connectors.posts.envelopes import Envelopes
from rainband.connectors.posts.ids import may_clash
from rainband.connectors.posts.mapper import RecordMapper
from rainband.connectors.posts.post import Event, Post
from rainband.connectors.posts.services import detect_service
from rainband.connectors.posts.sorter import is_in_order
from rainband.core.errors import UsageError
from rainband.formats.columns import AmbiguousColumnsError, Sample
from rainband.formats.inputs import DamagedInputError, InputFile
from rainband.formats.json import JsonLines
from rainband.formats.markup import unescape
from rainband.formats.text import BadRecord
from rainband.formats.times import TimeReader, are_usable, infer_day_first

log = logging.getLogger(__name__)

_PROBE_RECORDS = 1000
"""An input is rejected if this many records yield no post, or lack a column the user named."""

_SAMPLE_BLOCKS = 4
_BLOCK_EVENTS = 500
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?e\+\d{2,3}", re.IGNORECASE)

_TYPES: dict[str, Any] = {"id": str | int, "text": str, "time": datetime, "author": str}


class PostParser:
    """Reads one input once, and calls `skip(location, reason)` for each bad record.

    A post without an id gets `id_prefix`, "#" and its number among the input's posts.
    """

    def __init__(
        self,
        input_file: InputFile,
        options: ReadOptions,
        id_prefix: str,
        skip: Callable[[str, str], None],
    ) -> None:
        self.times = TimeReader(self._is_day_first)
        self._input, self._options = input_file, options
        self._id_prefix, self._skip = id_prefix, skip
        self._feed = input_file.path.name if input_file.path else "stdin"
        self._mapper = RecordMapper(options.columns, self._feed, self.times.read)
        self._flat_decoder: _FlatJsonDecoder | None = None
        self._line = self._records = self._events = 0
        self._first_error: str | None = None
        self._has_rounded_ids = False

    def blocks(self) -> Iterator[list[Event]]:
        """Yield lists of events. A pipe's events are yielded at once, since a read may block."""
        size = 1 if self._input.is_pipe else _BLOCK_EVENTS
        block: list[Event] = []
        try:
            for line, record in self._sampled(read_records(self._input, self._options)):
                is_lines = isinstance(record, JsonLines)
                block += self._read_lines(record) if is_lines else self._read_each([(line, record)])
                if len(block) >= size:
                    yield block
                    block = []
        except DamagedInputError:
            yield block
            raise
        except AmbiguousColumnsError as error:
            raise self._question(error) from None
        if self._records:
            self._check_parsable()
        yield block

    def _sampled(self, records: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Yield the records, after the columns have been learnt from the first of them.

        A pipe's records cannot wait, so its columns are learnt again as the sample doubles.
        """
        held: list[tuple[int, Any]] = []
        mapper, learnt = self._mapper, 0
        try:
            for item in islice(records, _PROBE_RECORDS):
                held.append(item)
                if mapper.add_to_sample(_values(item[1])):
                    break
                if self._input.is_pipe:
                    if len(mapper.sampled) > 2 * learnt:
                        learnt = self._learn()
                    yield held.pop()
                elif isinstance(item[1], JsonLines) and len(held) == _SAMPLE_BLOCKS:
                    break
        except DamagedInputError:
            self._learn()
            yield from held
            raise
        if self._learn() == len(held) > 0 and not isinstance(held[0][1], JsonLines):
            self._check_has_text()
        yield from chain(held, records)

    def _learn(self) -> int:
        """Learn the columns from the sample, and return its size."""
        self._mapper.learn()
        self.times.learn_unit(self._mapper.columns.sampled_times())
        self._flat_decoder = None
        return len(self._mapper.sampled)

    def _check_has_text(self) -> None:
        sample = Sample(self._mapper.sampled)
        if texts := self._mapper.columns.find(names := sample.names()).get("text"):
            if not any(map(sample.values, texts)):
                advice = "if the text is in another column, name that with --text-column"
                log.warning("%s begins with no text in %r: %s.", self._input.name, texts[0], advice)
        elif "text" not in self._options.columns:
            raise UsageError(
                f"{self._input.name} has no text column among {sorted(names)[:30]}: "
                "name one of those with --text-column."
            )

    def _question(self, error: AmbiguousColumnsError) -> UsageError:
        if error.role == "text":
            return UsageError(
                f"{self._input.name} has text in {error.rivals}: "
                "name the posts' own with --text-column."
            )
        return UsageError(
            f"{self._input.name} has dates in {error.rivals}: "
            "name the posts' own with --time-column, or pass --time-column='' to do without."
        )

    def _read_lines(self, lines: JsonLines) -> Iterable[Event]:
        is_first = self._flat_decoder is None
        first = next(_values(lines), None) if is_first else None
        if isinstance(first, dict):
            self._flat_decoder = _FlatJsonDecoder(first, self._mapper.columns)
        if self._flat_decoder and (posts := self._flat_decoder.posts(lines, self._feed)):
            if is_first:
                self._mapper.read(first)  # It notes which of the chosen columns exist.
            self._events += len(posts)
            return posts
        records = list(lines.values())
        if is_first and records:  # The first record may be unlike the rest.
            self._flat_decoder = _FlatJsonDecoder(records[-1][1], self._mapper.columns)
        return list(self._read_each(records))

    def _read_each(self, block: Iterable[tuple[int, Any]]) -> Iterator[Event]:
        for self._line, record in block:
            for event in self._mapper.read(record):
                if isinstance(event, BadRecord):
                    self._first_error = self._first_error or f"at line {self._line}, {event.reason}"
                    self._skip(f"{self._input.name}:{self._line}", event.reason)
                    continue
                self._events += 1
                if isinstance(event, Post) and (not event.id or self._is_rounded(event.id)):
                    event = msgspec.structs.replace(event, id=f"{self._id_prefix}#{self._events}")
                yield event
            self._records += 1
            if self._records == _PROBE_RECORDS:
                self._check_parsable()

    def _check_parsable(self) -> None:
        name = self._input.name
        for role, column in self._mapper.unseen_columns.items():
            raise UsageError(f"{name} has no column {column!r}: correct --{role}-column.")
        if self._first_error and not self._events:
            raise UsageError(f"{name} has no posts: {self._first_error}.")
        if 2 * self.times.unusable > self._events > 0:
            raise UsageError(
                f"{name} has times such as {self.times.last_unusable!r:.60}, which cannot be read: "
                "save them as in 2030-04-03 12:00:00, or pass --time-column='' to do without."
            )

    def _is_rounded(self, post_id: str) -> bool:
        """Detect ids such as 9.01657E+17, which would make different posts look like duplicates."""
        is_rounded = bool(_ROUNDED_ID.fullmatch(post_id))
        if is_rounded and not self._has_rounded_ids:
            self._has_rounded_ids = True
            location = f"{self._input.name}:{self._line}"
            log.warning(
                "%s: ids such as %s were rounded, so posts are numbered.", location, post_id
            )
        return is_rounded

    def _is_day_first(self, date: str) -> bool:
        if self._options.day_first is not None:
            return self._options.day_first
        evidence = () if self._input.is_pipe else map(infer_day_first, self._raw_times())
        if (day_first := next((order for order in evidence if order is not None), None)) is None:
            raise UsageError(
                f"{self._input.name}:{self._line}: {date!r} could be either way round: "
                "pass --day-first or --month-first."
            )
        return day_first

    def _raw_times(self) -> Iterator[str]:
        """Yield the unparsed times, from a second pass over the file."""
        times: list[Any] = []
        shapes = RecordMapper(self._options.columns, "", times.append)
        shapes.columns = self._mapper.columns
        with suppress(DamagedInputError):
            for _, record in read_records(InputFile(self._input.path), self._options):
                shapes.read(list(_values(record)) if isinstance(record, JsonLines) else record)
                yield from map(str, times)
                times.clear()


class Scan(NamedTuple):
    records: int
    has_rising_ids: bool


def scan_if_in_order(input_files: Sequence[InputFile], options: ReadOptions) -> Scan | None:
    """Return what a fast scan finds if it shows that the files are sorted, or else None."""
    total, last, has_rising_ids = 0, list[Any](), True
    for input_file in input_files:
        flat_decoder = None
        with suppress(DamagedInputError):  # The full read reports the damage.
            for _, lines in read_records(input_file, options):
                if not isinstance(lines, JsonLines):
                    return None
                flat_decoder = flat_decoder or _FlatJsonDecoder(
                    next(_values(lines), None), PostColumns(options.columns, Sample())
                )
                if not (keys := flat_decoder.keys(lines)) or not is_in_order(last + keys):
                    return None
                has_rising_ids = has_rising_ids and _has_rising_ids(last + keys)
                total, last = total + len(keys), keys[-1:]
    return Scan(total, has_rising_ids)


def _has_rising_ids(records: Sequence[Any]) -> bool:
    if not may_clash(str(records[0].id)):
        return False
    try:
        ids = list(map(int, map(attrgetter("id"), records)))
    except ValueError:
        return False
    return all(map(lt, ids, ids[1:]))


def _values(record: Any) -> Iterator[Any]:
    return (
        (value for _, value in record.values()) if isinstance(record, JsonLines) else iter([record])
    )


class _FlatJsonDecoder:
    """Decodes blocks of JSON lines that have the same flat keys as a sample record.

    Its methods return None for any other block.
    """

    def __init__(self, sample: Any, columns: PostColumns) -> None:
        self._full_decoder = self._key_decoder = None
        names = list(sample) if isinstance(sample, dict) else []
        found = columns.find(names)
        roles = {
            first: role for role, (first, *_) in found.items() if first in names and role in _TYPES
        }
        is_flat = len(roles) == len(found) and all(re.fullmatch(r"[\w .-]+", n) for n in names)
        self._decode_text = columns.text_decoder(names)
        is_plain = is_flat and not (detect_service(names) or columns.has_escaped_authors)
        is_whole = is_plain and {"id", "text", "time"} <= found.keys()
        self._has_other_texts = len(found.get("text", ())) > 1
        if is_whole and Envelopes(tuple(names), columns.chosen).is_typical_post(sample):
            self._full_decoder = _decoder(names, roles)
            self._key_decoder = _decoder(
                names, {n: role for n, role in roles.items() if role in ("id", "time")}
            )

    def posts(self, lines: JsonLines, feed: str) -> list[Post] | None:
        """Return exactly the posts that parsing record by record would give."""
        if not (records := _decode(self._full_decoder, lines)):
            return None
        ids = list(map(str, map(attrgetter("id"), records)))
        times = list(map(attrgetter("time"), records))
        authors = list(map(attrgetter("author"), records)) if hasattr(records[0], "author") else []
        names = ids + authors
        are_clean = all(names) and list(map(str.strip, names)) == names and "+" not in "".join(ids)
        if not (are_clean and are_usable(times)):
            return None
        if self._decode_text is unescape:
            texts = [unescape(r.text) if "&" in r.text else r.text for r in records]
        else:
            texts = [self._decode_text(record.text) for record in records]
        if self._has_other_texts and not all(texts):
            return None
        return list(map(Post, ids, texts, times, authors or repeat(None), repeat(feed)))

    def keys(self, lines: JsonLines) -> list[Any] | None:
        """Decode only the `id` and `time` of each record."""
        return _decode(self._key_decoder, lines)


def _decoder(names: Sequence[str], roles: Mapping[str, str]) -> msgspec.json.Decoder[Any]:
    fields = {roles.get(name, f"_{index}"): name for index, name in enumerate(names)}
    types = [(field, _TYPES.get(field, msgspec.Raw)) for field in fields]
    record = msgspec.defstruct("Record", types, rename=fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record)


def _decode(decoder: msgspec.json.Decoder[Any] | None, lines: JsonLines) -> list[Any] | None:
    try:
        return decoder.decode_lines(lines.content) if decoder else None
    except (ValueError, RecursionError):
        return None
