"""The retained posts: all the latest, and a sample of the earlier posts of each retained event.

A later burst can still move a recent post to another event, so posts are sampled only once their
event is final.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count, pairwise
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from rainband.apps.stories.containers import RaggedBuffer, Saveable
from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.apps.stories.text.tokenizer import MAX_CHARACTERS
from rainband.connectors.posts.post import BatchColumns, Deletion, Post, RecordBatch
from rainband.core.terminal import shortened

OPENING_POSTS = 8
SPREAD_POSTS = 32
MAX_FEEDS = 12
MAX_SAMPLED_CHARACTERS = 50_000_000
"""For all samples together. Texts of a tweet's usual length stay within it."""

Rarity = Callable[[Ints], Floats]
"""A function from terms to their weights."""


class SampledPost(msgspec.Struct, array_like=True, gc=False):
    number: int
    rank: int
    """The number of the event's posts before this post."""
    story: str
    post: Post


class StorySample(msgspec.Struct, array_like=True):
    """An event's opening posts, and up to `SPREAD_POSTS` more at an even stride."""

    id: str
    size: int = 0
    """The number of posts that the sample was drawn from."""
    posts: list[SampledPost] = []
    feeds: list[str] = []


def is_sampled(rank: Any, stride: Any) -> Any:
    """Takes numbers, or arrays of them."""
    return (rank < OPENING_POSTS) | (rank % stride == 0)


def stride_for(size: int) -> int:
    return 1 << (size // SPREAD_POSTS).bit_length()


def _take(column: list[Any], indexes: list[int]) -> list[Any]:
    """Unlike a loop, `itemgetter` lets the CPU fetch many of the items from memory at once."""
    return list(itemgetter(*indexes)(column)) if len(indexes) > 1 else [column[i] for i in indexes]


def _without_erased(posts: list[SampledPost]) -> list[SampledPost]:
    return [sampled for sampled in posts if isinstance(sampled.post, Post)]


def _cut_to_fit(samples: Iterable[StorySample]) -> int:
    """Cut the longest texts to one length, if need be. Return the characters that remain."""
    posts = [sampled for sample in samples for sampled in sample.posts]
    lengths = np.array([len(sampled.post.text) for sampled in posts], np.int64)
    if (total := int(lengths.sum())) <= MAX_SAMPLED_CHARACTERS:
        return total
    # Item `n` is the total if no text is longer than `n + 1`.
    totals = (len(posts) - np.bincount(lengths).cumsum()).cumsum()
    max_length = int(totals.searchsorted(MAX_SAMPLED_CHARACTERS, side="right"))
    for index in np.flatnonzero(lengths > max_length).tolist():
        post = posts[index].post
        text = shortened(post.text, max_length - 1)  # It gains an ellipsis.
        posts[index].post = msgspec.structs.replace(post, text=text)
    return int(lengths.clip(max=max_length).sum())


class _SavedSamples(msgspec.Struct, array_like=True):
    posts: list[Post | Deletion]
    stories: list[str]
    feeds: list[str | None]
    samples: dict[int, StorySample]


class SampleStore(Saveable):
    """Holds the samples. An event is identified by the number of its first post."""

    saved = ("_first", "_vectors")

    def __init__(self, features: PostFeatures) -> None:
        self._features = features
        self._first = 0
        """The number of the first post in the lists below."""
        self._posts = BatchColumns(*([] for _ in BatchColumns._fields))
        """An erased post becomes a deletion, and retains only its id and its feed."""
        self._stories: list[str] = []
        self._vectors = RaggedBuffer(2)
        self._samples: dict[int, StorySample] = {}
        self._sampled_characters = math.inf
        """An upper bound, since counting them is slow."""
        self.end = 0
        """The number of the first post that has no event yet."""
        self._reset_id_index()

    def add(self, posts: RecordBatch, stories: Sequence[str], vectors: Ragged) -> None:
        columns = posts.columns
        # Tens of thousands of posts are retained, so only the part that was judged is kept.
        if max(map(len, columns.texts), default=0) > MAX_CHARACTERS:
            texts = [shortened(text, MAX_CHARACTERS) for text in columns.texts]
            columns = columns._replace(texts=texts)
        for own, column in zip(self._lists, [stories, *columns], strict=True):
            own.extend(column)
        self._vectors.extend(vectors)

    def ids_of(self, events: Ints) -> list[str]:
        sealed, indexes = np.flatnonzero(events < self._first), events - self._first
        ids: list[str] = _take(self._posts.ids or [""], np.maximum(indexes, 0).tolist())
        for position, event in zip(sealed.tolist(), events[sealed].tolist(), strict=True):
            ids[position] = self._samples[event].id
        return ids

    def of(self, event: Any, *, all_recent: bool = False) -> StorySample:
        """Return the sample for an `EVENT` record, up to the latest post. Changes no state."""
        first_post, begin = int(event["key"]) - 1, self._first
        if event["latest"] < begin:
            return self._samples[first_post]
        begin = max(begin, first_post)
        found = np.flatnonzero(self._events_of(begin, self.end) == first_post) + begin - self._first
        return self._extended([first_post], found, np.array([0, len(found)]), all_recent)[0]

    def among(self, numbers: Sequence[int]) -> list[SampledPost]:
        """Return the recent posts with these numbers, except those that were deleted."""
        posts = self._sampled_posts(np.array(numbers) - self._first, np.arange(len(numbers)))
        return _without_erased(posts)

    def weights_in(self, posts: Sequence[SampledPost]) -> Rarity:
        """Return the term weights of these posts' vectors.

        The index's own counts may already include the next batch, so they would depend on timing.
        """
        vectors = [self._vectors.rows_of(p.number) for p in posts if p.number >= self._first]
        latest = dict(np.concatenate([np.zeros((0, 2), int), *vectors]).tolist())
        min_weight = min(latest.values(), default=1)
        return lambda terms: np.array(
            [latest.get(term, min_weight) for term in terms.tolist()], float
        )

    def seal_before(self, post: int, retained_events: Ints) -> None:
        """Sample the retained events' posts before `post`, and drop all other earlier posts."""
        first = self._first
        events = self._events_of(first, max(post, first))
        retained = np.append(np.sort(retained_events), post)
        indexes = np.flatnonzero(retained[retained[:-1].searchsorted(events)] == events)
        indexes = indexes[events[indexes].argsort(kind="stable")]
        begins = np.flatnonzero(np.diff(events[indexes], prepend=-1))
        distinct, bounds = events[indexes[begins]].tolist(), np.append(begins, len(indexes))
        self._samples.update(zip(distinct, self._extended(distinct, indexes, bounds), strict=True))
        for event in self._samples.keys() - set(retained_events.tolist()):
            del self._samples[event]
        self._sampled_characters += sum(map(len, self._posts.texts[: len(events)]))
        if self._sampled_characters > MAX_SAMPLED_CHARACTERS:
            self._sampled_characters = _cut_to_fit(self._samples.values())
        for column in self._lists:
            del column[: len(events)]
        self._first += len(events)
        self._vectors.drop_before(self._first)
        self._reset_id_index()

    def erase(self, deletions: Sequence[tuple[int, Deletion]]) -> None:
        """Apply deletions. Each affects only the posts before the number it is paired with."""
        authors = {
            deletion.author: after for after, deletion in deletions if deletion.author is not None
        }
        for after, deletion in deletions:
            if deletion.author is None:
                self._erase_post(deletion.id, after)
        if not authors:
            return
        for index, author in enumerate(self._posts.authors):
            if author in authors and self._first + index < authors[author]:
                self._erase_recent(index)
        for sample in self._samples.values():
            sample.posts = [
                sampled for sampled in sample.posts if sampled.post.author not in authors
            ]

    def save(self) -> dict[str, Any]:
        posts = msgspec.msgpack.encode(
            _SavedSamples(
                RecordBatch(self._posts).events, self._stories, self._posts.feeds, self._samples
            )
        )
        return super().save() | {"posts": posts}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        decoded = msgspec.msgpack.decode(saved["posts"], type=_SavedSamples)
        self._posts = RecordBatch(decoded.posts).columns._replace(feeds=decoded.feeds)
        self._stories, self._samples = decoded.stories, decoded.samples
        self.end = self._first + len(self._stories)

    @property
    def _lists(self) -> list[list[Any]]:
        return [self._stories, *self._posts]

    def _events_of(self, begin: int, end: int) -> Ints:
        offset = self._features.first
        return self._features.records["event"][begin - offset : end - offset]

    def _extended(
        self, events: list[int], indexes: Ints, bounds: Ints, include_all: bool = False
    ) -> list[StorySample]:
        """Return the events' samples, with more of their posts added.

        Event `i` gains the recent posts at `indexes[bounds[i] : bounds[i + 1]]`.
        """
        ids, gains = self._posts.ids, np.diff(bounds)
        earlier = [self._samples.get(e) or StorySample(ids[e - self._first]) for e in events]
        sizes = np.array([sample.size for sample in earlier], np.int64) + gains
        strides = [1] * len(events) if include_all else list(map(stride_for, sizes.tolist()))
        ranks = np.arange(len(indexes)) + np.repeat(sizes - bounds[1:], gains)
        chosen = np.flatnonzero(is_sampled(ranks, np.repeat(np.array(strides, np.int64), gains)))
        added = self._sampled_posts(indexes[chosen], ranks[chosen])
        feeds = _take(self._posts.feeds, indexes.tolist())
        spans = pairwise(bounds.tolist()), pairwise(chosen.searchsorted(bounds).tolist())
        samples = []
        for old, size, stride, all_new, new in zip(
            earlier, sizes.tolist(), strides, *spans, strict=True
        ):
            posts = old.posts
            if stride > stride_for(old.size):
                posts = [sampled for sampled in posts if is_sampled(sampled.rank, stride)]
            posts = posts + _without_erased(added[slice(*new)])
            distinct = filter(None, dict.fromkeys(old.feeds + feeds[slice(*all_new)]))
            samples.append(StorySample(old.id, size, posts, list(distinct)[:MAX_FEEDS]))
        return samples

    def _sampled_posts(self, indexes: Ints, ranks: Ints) -> list[SampledPost]:
        """Make objects of recent posts. The caller drops those that hold a deletion."""
        places, numbers = indexes.tolist(), (indexes + self._first).tolist()
        stories, *columns = (_take(column, places) for column in self._lists)
        posts: list[Any] = RecordBatch(BatchColumns._make(columns)).events
        return list(map(SampledPost, numbers, ranks.tolist(), stories, posts))

    def _reset_id_index(self) -> None:
        """Most streams have no deletions, so posts are indexed by id only on demand."""
        self._recent_indexes: dict[str, int] = {}
        self._indexed_posts = 0
        self._samples_by_post: dict[str, StorySample] | None = None

    def _erase_post(self, post_id: str, after: int) -> None:
        unindexed = self._posts.ids[self._indexed_posts : after - self._first]
        self._recent_indexes.update(zip(unindexed, count(self._indexed_posts)))
        self._indexed_posts += len(unindexed)
        if post_id in self._recent_indexes:
            self._erase_recent(self._recent_indexes[post_id])
        if self._samples_by_post is None:
            samples = self._samples.values()
            self._samples_by_post = {sampled.post.id: s for s in samples for sampled in s.posts}
        if sample := self._samples_by_post.pop(post_id, None):
            sample.posts = [sampled for sampled in sample.posts if sampled.post.id != post_id]

    def _erase_recent(self, index: int) -> None:
        erased = RecordBatch([Deletion(self._posts.ids[index])]).columns
        values: Sequence[Any] = erased._replace(feeds=[self._posts.feeds[index]])
        for column, (value,) in zip(self._lists[1:], values, strict=True):
            column[index] = value
