"""What event detection knows of each recent post: its source, and the signals that it carries."""

import math
import re
from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import attrgetter, contains
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.containers import (
    KeyTable,
    Saveable,
    SlidingBuffer,
    as_records,
    slot_of,
    words_in,
)
from rainband.apps.stories.events.cue_words import (
    ADVERT_WORDS,
    CALENDAR_WORDS,
    NAMED_DATE_WORDS,
    REPORT_WORDS,
    URGENT_WORDS,
)
from rainband.apps.stories.events.templates import REPOST_PREFIXES, is_ticker_list, source_of
from rainband.apps.stories.kernels import Floats, Ints, Ragged, Records, inlined, kernel
from rainband.apps.stories.search.neighbours import Neighbours
from rainband.apps.stories.search.window import AdmittedPosts
from rainband.apps.stories.text.characters import PackedTexts, hash_texts
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.connectors.posts.post import RecordBatch

CALENDAR, URGENT, REPORT, HASHTAG, SCHEDULED, FORMULAIC = range(6)
"""SCHEDULED is the first minute of a quarter hour. FORMULAIC is an advert, a post addressed to one
account, a list of ticker symbols, or much like an earlier post from the same source."""
SIGNALS = _MAY_NAME_DATE = 6
_NAMED_DATE = re.compile("|".join(NAMED_DATE_WORDS.split()))

COPY_SIMILARITY = 0.85
"""A post this similar to an earlier one, as a repost is, spreads an event but is not original."""
FORMULA_SIMILARITY = 0.5
USUAL_SHARE = 0.7
"""A signal that so many posts have says nothing: they were collected by hashtag, or their times
were rounded."""
_USUAL_POSTS = 100_000

FEATURES = np.dtype(
    [
        ("event", np.int64),  # The number of its event's first post. A later burst may change it.
        ("level", np.int64),  # That event's when the post was added, which spares look-ups.
        ("rank", np.int64),  # How many posts that event had before it.
        ("time", np.float64),
        ("author", np.int64),  # A hash. A post that names no author has one of its own.
        ("source", np.int64),  # The same, but of the account that a repost quotes.
        ("copy_of", np.int64),  # An earlier post's number, or -1 if it is original.
        ("signals", np.int64),  # A bit for each.
    ]
)


class RecentFeatures(NamedTuple):
    """The records, as they were when a batch was added."""

    records: Records
    begin: int
    """Where the batch begins in them."""
    first_post: int
    """The number of its first post."""


class PostFeatures(Saveable):
    """A record for each post of the window."""

    saved = ("_buffer", "_counts")

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._buffer = SlidingBuffer(np.int64, (words_in(FEATURES),))
        self._counts = np.zeros(SIGNALS)
        """Of the posts with each signal, fading."""
        cues: dict[int, int] = {}
        lists = {
            CALENDAR: CALENDAR_WORDS,
            URGENT: URGENT_WORDS,
            REPORT: REPORT_WORDS,
            FORMULAIC: ADVERT_WORDS,
            _MAY_NAME_DATE: NAMED_DATE_WORDS,
        }
        for signal, words in lists.items():
            cues |= dict.fromkeys(tokenizer.terms(words.split()).rows[:, 0].tolist(), 1 << signal)
        self._cues = KeyTable(values_per_key=1)
        self._cues.fill(list(cues.items()), new_keys=8 * len(cues))

    @property
    def first(self) -> int:
        """The number of the post that `records` begins with."""
        return self._buffer.first

    @property
    def records(self) -> Records:
        return as_records(self._buffer.rows, FEATURES)

    def add(
        self, page: RecordBatch, batch: AdmittedPosts, vectors: Ragged, neighbours: Neighbours
    ) -> RecentFeatures:
        posts: list[Any] = page.events
        texts, rows = page.columns.texts, np.zeros((len(posts), words_in(FEATURES)), np.int64)
        self._buffer.extend(rows)
        added = self.records[len(self._buffer.rows) - len(posts) :]
        added["time"] = batch.times
        added["author"] = added["source"] = np.where(batch.authors, batch.authors, ~batch.numbers)
        prefixed = _true_positions(map(str.startswith, texts, repeat(("@", *REPOST_PREFIXES))))
        addressed = [at for at in prefixed if texts[at][0] == "@"]
        reposts = [
            *set(prefixed).difference(addressed),
            *_true_positions(map(attrgetter("repost_of"), posts)),
        ]
        added["source"][reposts] = hash_texts(
            PackedTexts.of([source_of(posts[at]) for at in reposts])
        )
        added["signals"] = (batch.times % 900 < 60) << SCHEDULED
        added["signals"][_true_positions(map(contains, texts, repeat("#")))] |= 1 << HASHTAG
        priced = _true_positions(map(contains, texts, repeat("$")))
        lists = [at for at in priced if is_ticker_list(texts[at])]
        added["signals"][addressed + lists] |= 1 << FORMULAIC
        _drop_usual_signals(added, self._counts, self._buffer.end - len(posts))
        _compare(vectors, neighbours, self._cues.slots, self.records, self.first)
        dated = np.flatnonzero(added["signals"] >> _MAY_NAME_DATE).tolist()
        added["signals"][[at for at in dated if _NAMED_DATE.search(texts[at])]] |= 1 << CALENDAR
        return RecentFeatures(
            self.records, len(self.records) - len(posts), self._buffer.end - len(posts)
        )

    def drop_before(self, post: int) -> None:
        self._buffer.drop_before(max(post, self.first))


def _true_positions(flags: Iterable[object]) -> list[int]:
    return list(compress(count(), flags))


@inlined
def count_signals(counts: Ints, signals: int) -> None:
    for signal in range(SIGNALS):
        counts[signal] += signals >> signal & 1


@kernel
def _drop_usual_signals(posts: Records, counts: Floats, first_post: int) -> None:
    for i in range(len(posts)):
        seen = -_USUAL_POSTS * math.expm1(-(first_post + i + 1) / _USUAL_POSTS)
        for signal in (HASHTAG, SCHEDULED):
            counts[signal] += (posts[i].signals >> signal & 1) - counts[signal] / _USUAL_POSTS
            if counts[signal] > USUAL_SHARE * seen:
                posts[i].signals &= ~(1 << signal)


@kernel
def _compare(
    vectors: Ragged, neighbours: Neighbours, cues: Ints, records: Records, first: int
) -> None:
    """Finish the latest records, from their posts' terms and neighbours."""
    for i in range(len(neighbours.posts)):
        post = records[len(records) - len(neighbours.posts) + i]
        for row in range(vectors.starts[i], vectors.starts[i + 1]):
            post.signals |= cues[slot_of(cues, vectors.rows[row, 0]), 1]
        is_copy = neighbours.similarities[i, 0] >= COPY_SIMILARITY
        post.copy_of = neighbours.posts[i, 0] if is_copy else -1
        for place, other in enumerate(neighbours.posts[i]):
            if neighbours.similarities[i, place] < FORMULA_SIMILARITY:
                break
            post.signals |= (records[other - first].source == post.source) << FORMULAIC
