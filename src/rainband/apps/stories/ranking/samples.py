"""The retained posts: all the latest, and a sample of the earlier posts of each retained event.

A later burst can still move a recent post to another event, so posts are sampled only once their
event is final.
"""

from collections.abc import Callable, Sequence
from itertools import chain, count
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from rainband.apps.stories.containers import RaggedBuffer, Saveable
from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.connectors.posts.post import Deletion, Post

OPENING_POSTS = 8
SPREAD_POSTS = 32
MAX_FEEDS = 12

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


def is_sampled(rank: int, size: int) -> bool:
    return rank < OPENING_POSTS or not rank % _stride_for(size)


def _stride_for(size: int) -> int:
    return 1 << (size // SPREAD_POSTS).bit_length()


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
        self._posts: list[Post | Deletion] = []
        self._stories: list[str] = []
        self._feeds: list[str | None] = []
        self._vectors = RaggedBuffer(2)
        self._samples: dict[int, StorySample] = {}
        self.end = 0
        """The number of the first post that has no event yet."""
        self._reset_id_index()

    def add(self, posts: Sequence[Post], stories: Sequence[str], vectors: Ragged) -> None:
        self._posts += posts
        self._stories += stories
        self._feeds += map(attrgetter("feed"), posts)
        self._vectors.extend(vectors)

    def ids_of(self, events: Ints) -> list[str]:
        first, posts, samples = self._first, self._posts, self._samples
        return [(posts[n - first] if n >= first else samples[n]).id for n in events.tolist()]

    def of(self, event: Any, *, all_recent: bool = False) -> StorySample:
        """Return the sample for an `EVENT` record, up to the latest post. Changes no state."""
        first_post, begin = int(event["key"]) - 1, self._first
        if event["latest"] < begin:
            return self._samples[first_post]
        begin = max(begin, first_post)
        found = np.flatnonzero(self._events_of(begin, self.end) == first_post)
        return self._extended(first_post, (found + begin - self._first).tolist(), all_recent)

    def among(self, numbers: Sequence[int]) -> list[SampledPost]:
        """Return the recent posts with these numbers, except those that were deleted."""
        return self._sampled_posts(
            [number - self._first for number in numbers], range(len(numbers))
        )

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
        distinct = events[indexes[begins]]
        members, bounds = indexes.tolist(), [*begins.tolist(), len(indexes)]
        for event, begin, end in zip(distinct.tolist(), bounds, bounds[1:], strict=False):
            self._samples[event] = self._extended(event, members[begin:end])
        for event in self._samples.keys() - set(retained_events.tolist()):
            del self._samples[event]
        del self._posts[: len(events)], self._stories[: len(events)], self._feeds[: len(events)]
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
        for index, post in enumerate(self._posts):
            if post.author in authors and self._first + index < authors[post.author]:
                self._erase_recent(index)
        for sample in self._samples.values():
            sample.posts = [
                sampled for sampled in sample.posts if sampled.post.author not in authors
            ]

    def save(self) -> dict[str, Any]:
        posts = msgspec.msgpack.encode(
            _SavedSamples(self._posts, self._stories, self._feeds, self._samples)
        )
        return super().save() | {"posts": posts}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        decoded = msgspec.msgpack.decode(saved["posts"], type=_SavedSamples)
        self._posts, self._stories, self._feeds, self._samples = astuple(decoded)
        self.end = self._first + len(self._posts)

    def _events_of(self, begin: int, end: int) -> Ints:
        offset = self._features.first
        return self._features.records["event"][begin - offset : end - offset]

    def _extended(self, event: int, indexes: list[int], include_all: bool = False) -> StorySample:
        """Return the event's sample with the recent posts at `indexes` added."""
        sample = self._samples.get(event) or StorySample(self._posts[event - self._first].id)
        ranks = range(sample.size, size := sample.size + len(indexes))
        stride = 1 if include_all else _stride_for(size)
        if stride == 1:
            posts = sample.posts + self._sampled_posts(indexes, ranks)
        else:
            posts = [sampled for sampled in sample.posts if is_sampled(sampled.rank, size)]
            opening = max(OPENING_POSTS - sample.size, 0)
            spread = opening + -(sample.size + opening) % stride
            for part in (slice(opening), slice(spread, None, stride)):
                posts += self._sampled_posts(indexes[part], ranks[part])
        feeds = chain(sample.feeds, map(self._feeds.__getitem__, indexes))
        distinct = list(filter(None, dict.fromkeys(feeds)))
        return StorySample(sample.id, size, posts, distinct[:MAX_FEEDS])

    def _sampled_posts(self, indexes: Sequence[int], ranks: Sequence[int]) -> list[SampledPost]:
        first, posts, stories = self._first, self._posts, self._stories
        return [
            SampledPost(first + index, rank, stories[index], post)
            for index, rank in zip(indexes, ranks, strict=True)
            if isinstance(post := posts[index], Post)
        ]

    def _reset_id_index(self) -> None:
        """Most streams have no deletions, so posts are indexed by id only on demand."""
        self._recent_indexes: dict[str, int] = {}
        self._indexed_posts = 0
        self._samples_by_post: dict[str, StorySample] | None = None

    def _erase_post(self, post_id: str, after: int) -> None:
        unindexed = self._posts[self._indexed_posts : after - self._first]
        self._recent_indexes.update(
            zip((post.id for post in unindexed), count(self._indexed_posts))
        )
        self._indexed_posts += len(unindexed)
        if post_id in self._recent_indexes:
            self._erase_recent(self._recent_indexes[post_id])
        if self._samples_by_post is None:
            samples = self._samples.values()
            self._samples_by_post = {sampled.post.id: s for s in samples for sampled in s.posts}
        if sample := self._samples_by_post.pop(post_id, None):
            sample.posts = [sampled for sampled in sample.posts if sampled.post.id != post_id]

    def _erase_recent(self, index: int) -> None:
        self._posts[index] = Deletion(self._posts[index].id)
