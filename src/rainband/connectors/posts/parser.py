"""Parses the blocks of one input into batches of posts and deletions."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, islice
from operator import countOf, itemgetter, not_
from typing import Any
from zlib import crc32

from rainband.connectors.files.formats import Block
from rainband.connectors.files.reading.splitter import DAMAGE, SizedBlock
from rainband.connectors.posts.bulk import BlockMapper, TableMapper, block_mapper
from rainband.connectors.posts.detection import NumberedValue, PostFormat, ReadOptions, raw_records
from rainband.connectors.posts.envelopes import unread_lists
from rainband.connectors.posts.mapper import RecordMapper
from rainband.connectors.posts.oversized import size_of, without_oversized
from rainband.connectors.posts.post import MAX_TEXT_LENGTH, TEXT_TOO_LONG, Event, Post, RecordBatch
from rainband.core.errors import UsageError
from rainband.formats.columns import AmbiguousColumnsError, Sample
from rainband.formats.detection import CSV, JSON, PARQUET
from rainband.formats.inputs import DamagedInputError, InputFile
from rainband.formats.text import BadRecord
from rainband.formats.times import TimeReader, infer_day_first

log = logging.getLogger(__name__)

_PROBE_RECORDS = 1000
"""An input is rejected if this many records yield no post, or lack a column the user named."""

_MAX_SAMPLE_BYTES = 32 << 20
_MAX_LOGGED_BAD_RECORDS = 20
_FIRST_IDS = "0", "1"
_PARTITION_FOLDER = re.compile(r"=[^/]*/")
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?e\+\d{2,3}", re.IGNORECASE)


@dataclass
class ParserContext:
    """What the parsers of one reader share."""

    options: ReadOptions
    id_sequences: dict[int, str] = field(default_factory=dict)
    """Maps the checksum of a file's first post to the prefix for that file's row-number ids."""
    is_quiet: bool = False
    bad_records: int = 0
    unusable_times: int = 0
    empty_texts: int = 0
    inputs_without_authors: int = 0
    damage: list[str] = field(default_factory=list)

    def skip(self, location: str, reason: str) -> None:
        self.bad_records += 1
        if self.bad_records <= _MAX_LOGGED_BAD_RECORDS and not self.is_quiet:
            log.warning("%s: skipped, because %s.", location, reason)


class PostParser:
    """A post without an id gets `id_prefix`, "#" and its number among the input's events.

    Args:
        events: How many events precede the first block that will be parsed.
        from_start: Reads the input's blocks from its start. A pipe has no such function.
    """

    def __init__(
        self,
        source: InputFile,
        context: ParserContext,
        id_prefix: str,
        events: int = 0,
        from_start: Callable[[], Iterator[SizedBlock]] | None = None,
    ) -> None:
        self.events = events
        self._name, self._context, self._from_start = source.name, context, from_start
        self._times = TimeReader(self._is_day_first)
        feed = source.path.name if source.path else "stdin"
        self._mapper = RecordMapper(context.options.columns, feed, self._times.read)
        self._id_prefix = id_prefix
        self._row_id_prefix: str | None = None
        self._bulk: BlockMapper | None = None
        self._head: list[Any] = []
        """The raw records from which the columns were learnt."""
        self._is_sampling, self._learnt_from, self._sample_bytes = True, 0, 0
        self._sampled: tuple[Block, list[NumberedValue]] | None = None
        """The latest block of the sample with its records, so that it is parsed only once."""
        self._line = self._lines = 0
        self._first_error: str | None = None
        self._has_rounded_ids = self._has_unread_lists = self._is_cut_short = False

    def parse(self, block: Block, lines: int) -> RecordBatch:
        if block.layout.kind == DAMAGE:
            self._context.damage.append(block.layout.details)
            self._is_cut_short = False
            return RecordBatch([])
        block, unusable = without_oversized(block), self._times.unusable
        try:
            self._sample(block)
            self._line, columns = block.line or 1, self._mapper.columns
            batch = self._bulk.map(block, lines) if self._bulk else None
            if batch is None:
                batch = RecordBatch(self._map_records(self._records(block)))
            if self._mapper.columns is not columns:
                self._choose_bulk_mapper(block)
        except AmbiguousColumnsError as error:
            raise self._question(error) from None
        self._context.unusable_times += self._times.unusable - unusable
        batch, self._sampled = self._with_ids(batch), None
        if not all(texts := batch.columns.texts):
            is_post = map(not_, batch.columns.is_deletion)
            self._context.empty_texts += countOf(compress(texts, is_post), "")
        ending = block.layout.kind != CSV and block.layout.details
        if ending and (content := block.content.rstrip(b" \t\r\n;,`")):
            self._is_cut_short = not content.endswith(ending.encode())
        is_probed = self._lines >= _PROBE_RECORDS
        self._lines += lines
        if self._lines >= _PROBE_RECORDS and not is_probed:
            self._check_parsable()
        return batch

    def parse_keys(self, block: Block, lines: int) -> RecordBatch | None:
        """Return only the ids and times of a block, or None unless that is cheaper than `parse`."""
        if len(block.content) > 2 * PostFormat.max_chunk_bytes:
            return None  # It has an envelope, which would be parsed just to learn that.
        with suppress(AmbiguousColumnsError):
            self._sample(block := without_oversized(block))
            keys = self._bulk.keys(block, lines) if isinstance(self._bulk, TableMapper) else None
            return keys and self._with_ids(keys)
        return None

    def finish(self) -> None:
        """Check an input that has been parsed to its end."""
        if self._is_cut_short:
            self._context.damage.append(f"{self._name}: the JSON is cut short or damaged.")
        elif self._head:
            self._check_parsable()
        self._context.inputs_without_authors += self._mapper.columns.lacks_authors

    def _sample(self, block: Block) -> None:
        """Learn the columns from the first records of the input.

        A pipe's records cannot wait, so its columns are learnt again as the sample doubles.
        """
        if not self._is_sampling:
            return
        for some in self._first_blocks(block):
            if some.layout.kind != DAMAGE and not self._add_to_sample(some):
                self._is_sampling = False
                break
        self._is_sampling &= not self._from_start
        if self._is_sampling and len(self._head) <= 2 * self._learnt_from:
            return
        mapper, self._learnt_from = self._mapper, len(self._head)
        mapper.learn()
        mapper.has_seen_dict |= bool(self._head) and type(self._head[0]) is dict
        self._times.learn_unit(mapper.columns.sampled_times())
        is_table = block.layout.kind != JSON and len(mapper.sampled) == len(self._head) > 0
        if is_table and self._from_start:
            self._check_has_text()
        self._warn_of_unread_lists()
        self._choose_bulk_mapper(block)
        if block.layout.kind == PARQUET and _PARTITION_FOLDER.search(self._name):
            self._row_id_prefix = ""  # Partitions share their table's ids.
        elif self._row_id_prefix is None:
            self._choose_row_id_prefix()

    def _first_blocks(self, block: Block) -> Iterator[Block]:
        """Yield a file's blocks from its start, or else the block that a pipe has just given."""
        is_first = block.offset == block.layout.start and (block.offset > 0 or block.line == 1)
        if is_first or not self._from_start:
            yield block
        if self._from_start:
            later = map(itemgetter(0), islice(self._from_start(), is_first, None))
            yield from map(without_oversized, later)

    def _add_to_sample(self, block: Block) -> bool:
        """Return whether the sample needs more records."""
        wanted, records = _PROBE_RECORDS - len(self._head), list[NumberedValue]()
        with suppress(DamagedInputError):  # It is reported when the block is parsed.
            records += islice(raw_records(block), wanted)
            self._sampled = (block, records) if len(records) < wanted else None
        values = [value for _, value in records]
        self._head += values
        self._sample_bytes += size_of(block)
        has_room = len(records) < wanted and self._sample_bytes < _MAX_SAMPLE_BYTES
        return not self._mapper.add_to_sample(values) and has_room

    def _choose_bulk_mapper(self, block: Block) -> None:
        kind, mapper = block.layout.kind, self._mapper
        self._bulk = block_mapper(kind, self._head, mapper, self._times, self._map_records)

    def _choose_row_id_prefix(self) -> None:
        """Prefix the ids of a file that numbers its own rows, so that they are not duplicates.

        The first such file keeps its ids. Two exports that begin with the same post share a prefix.
        """
        records, mapper = self._mapper.sampled or self._head, self._untimed_mapper()
        events = (event for record in records for event in mapper.read(record))
        if first := next((event for event in events if not isinstance(event, BadRecord)), None):
            self._row_id_prefix, known = "", self._context.id_sequences
            if isinstance(first, Post) and first.id in _FIRST_IDS:
                prefix = self._id_prefix if known else ""
                self._row_id_prefix = known.setdefault(crc32(first.text.encode()), prefix)

    def _untimed_mapper(self, on_time: Callable[[Any], None] = lambda _: None) -> RecordMapper:
        mapper = RecordMapper(self._context.options.columns, "", on_time)
        mapper.columns = self._mapper.columns
        return mapper

    def _records(self, block: Block) -> Iterator[NumberedValue]:
        sampled, records = self._sampled or (None, [])
        is_sampled = sampled and type(block.content) is bytes and sampled == block
        try:
            yield from records if is_sampled else raw_records(block)
        except DamagedInputError as error:
            self._context.damage.append(str(error))

    def _map_records(self, records: Iterable[NumberedValue]) -> list[Event]:
        events = []
        for self._line, record in records:
            for event in self._mapper.read(record):
                if isinstance(event, BadRecord):
                    self._skip(event.reason)
                elif isinstance(event, Post) and len(event.text) > MAX_TEXT_LENGTH:
                    self._skip(TEXT_TOO_LONG)
                else:
                    events.append(event)
        return events

    def _skip(self, reason: str) -> None:
        self._first_error = self._first_error or f"at line {self._line}, {reason}"
        self._context.skip(f"{self._name}:{self._line}", reason)

    def _with_ids(self, batch: RecordBatch) -> RecordBatch:
        first, ids = self.events + 1, batch.columns.ids
        self.events += len(ids)
        if not all(ids) or "+" in "".join(ids):
            numbered = enumerate(zip(ids, batch.columns.is_deletion, strict=True), first)
            ids = [
                own
                if is_deletion or (own and not self._is_rounded(own))
                else f"{self._id_prefix}#{number}"
                for number, (own, is_deletion) in numbered
            ]
        if prefix := self._row_id_prefix:
            ids = [f"{prefix}#{own}" if own.isdecimal() else own for own in ids]
        return batch if ids is batch.columns.ids else batch.replace(ids=ids)

    def _check_has_text(self) -> None:
        sample = Sample(self._mapper.sampled)
        if texts := self._mapper.columns.find(names := sample.names()).get("text"):
            if not (any(map(sample.values, texts)) or self._context.is_quiet):
                advice = "if the text is in another column, name that with --text-column"
                log.warning("%s begins with no text in %r: %s.", self._name, texts[0], advice)
        elif "text" not in self._context.options.columns:
            raise UsageError(
                f"{self._name} has no text column among {sorted(names)[:30]}: "
                "name one of those with --text-column."
            )

    def _warn_of_unread_lists(self) -> None:
        if self._has_unread_lists or self._context.is_quiet:
            return
        if key := next(unread_lists(self._mapper.sampled), None):
            self._has_unread_lists = True
            reason = "the record that holds them is taken for the post"
            log.warning("%s: the items of %.60r are not read, because %s.", self._name, key, reason)

    def _question(self, error: AmbiguousColumnsError) -> UsageError:
        if error.role == "text":
            return UsageError(
                f"{self._name} has text in {error.rivals}: name the posts' own with --text-column."
            )
        return UsageError(
            f"{self._name} has dates in {error.rivals}: "
            "name the posts' own with --time-column, or pass --time-column='' to do without."
        )

    def _check_parsable(self) -> None:
        name, times = self._name, self._times
        if self._is_sampling and self._mapper.columns.missing_choices():
            self._mapper.learn()
        for role, column in self._mapper.columns.missing_choices().items():
            raise UsageError(f"{name} has no column {column!r}: correct --{role}-column.")
        if self._first_error and not self.events:
            raise UsageError(f"{name} has no posts: {self._first_error}.")
        if 2 * times.unusable > self.events > 0:
            raise UsageError(
                f"{name} has times such as {times.last_unusable!r:.60}, which cannot be read: "
                "save them as in 2030-04-03 12:00:00, and any zones as in Europe/Rome, "
                "or pass --time-column='' to do without."
            )

    def _is_rounded(self, post_id: str) -> bool:
        """Detect ids such as 9.01657E+17, which would make different posts look like duplicates."""
        is_rounded = bool(_ROUNDED_ID.fullmatch(post_id))
        if is_rounded and not (self._has_rounded_ids or self._context.is_quiet):
            self._has_rounded_ids = True
            log.warning(
                "%s: ids such as %s were rounded, so posts are numbered.", self._name, post_id
            )
        return is_rounded

    def _is_day_first(self, date: str) -> bool:
        if (day_first := self._context.options.day_first) is not None:
            return day_first
        evidence = map(infer_day_first, self._raw_times())
        if (day_first := next((order for order in evidence if order is not None), None)) is None:
            raise UsageError(
                f"{self._name}:{self._line}: {date!r} could be either way round: "
                "pass --day-first or --month-first."
            )
        return day_first

    def _raw_times(self) -> Iterator[str]:
        """Yield the unparsed times, from another pass over the file."""
        times: list[Any] = []
        mapper = self._untimed_mapper(times.append)
        with suppress(DamagedInputError):
            for block, _ in self._from_start() if self._from_start else ():
                for _, record in raw_records(block) if block.layout.kind != DAMAGE else ():
                    mapper.read(record)
                    yield from map(str, times)
                    times.clear()
