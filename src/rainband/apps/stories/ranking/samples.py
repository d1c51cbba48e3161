"""The posts that are held: all the latest, and a sample of each kept event's earlier ones.

A later burst may still move a recent post to another event, so sampling waits until none can.
"""

from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

import msgspec
import numpy as np

from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.support.kernels import Ints, Ragged
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import RaggedTape
from rainband.connectors.posts.post import Deletion, Post

OPENING_POSTS = 8
SPREAD_POSTS = 32
MOST_FEEDS = 12


class HeldPost(msgspec.Struct, array_like=True, gc=False):
    number: int
    rank: int
    """How many of its event's posts came before it."""
    story: str
    post: Post
    vector: bytes
    """Its terms and their weights when it came, as pairs of 32-bit integers."""


class Sample(msgspec.Struct, array_like=True):
    """An event's opening posts, and up to `SPREAD_POSTS` more at an even stride."""

    id: str
    size: int = 0
    """Of how many posts."""
    posts: list[HeldPost] = []
    feeds: list[str] = []


def is_sampled(rank: int, size: int) -> bool:
    return rank < OPENING_POSTS or not rank % (1 << (size // SPREAD_POSTS).bit_length())


class _Saved(msgspec.Struct, array_like=True):
    posts: list[Post | Deletion]
    stories: list[str]
    samples: dict[int, Sample]


class Samples(Saveable):
    """An event is named by the number of its first post."""

    saved = ("_vectors",)

    def __init__(self, features: PostFeatures) -> None:
        self._features = features
        self._posts: list[Post | Deletion] = []
        self._stories: list[str] = []
        self._vectors = RaggedTape(2)
        self._samples: dict[int, Sample] = {}
        self.end = 0
        """The number of the first post that has no event yet."""
        self._forget_places()

    def add(self, posts: Sequence[Post], stories: Sequence[str], vectors: Ragged) -> None:
        self._posts += posts
        self._stories += stories
        self._vectors.extend(vectors)

    def ids_of(self, events: Ints) -> list[str]:
        first, posts, samples = self._vectors.first, self._posts, self._samples
        return [(posts[n - first] if n >= first else samples[n]).id for n in events.tolist()]

    def of(self, event: Any, *, all_recent: bool = False) -> Sample:
        """The sample of an event's record, as of the latest post. Nothing changes."""
        first_post, begin = int(event["key"]) - 1, self._vectors.first
        if event["latest"] < begin:
            return self._samples[first_post]
        begin = max(begin, first_post)
        members = begin + np.flatnonzero(self._events_of(begin, self.end) == first_post)
        return self._extended(first_post, members.tolist(), keeps_all=all_recent)

    def among(self, numbers: Sequence[int]) -> list[HeldPost]:
        """These recent posts, but for those that were deleted."""
        return [held for held in map(self._hold, numbers, count()) if held]

    def seal_before(self, post: int, kept_events: Collection[int]) -> None:
        """Sample the posts before this one for the kept events, and drop all else."""
        first, kept = self._vectors.first, set(kept_events)
        events = self._events_of(first, max(post, first))
        places = np.flatnonzero(np.isin(events, list(kept)))
        places = places[events[places].argsort(kind="stable")]
        distinct, begins = np.unique(events[places], return_index=True)
        numbers, bounds = (places + first).tolist(), [*begins.tolist(), len(places)]
        for event, begin, end in zip(distinct.tolist(), bounds, bounds[1:], strict=False):
            self._samples[event] = self._extended(event, numbers[begin:end])
        self._samples = {event: each for event, each in self._samples.items() if event in kept}
        del self._posts[: len(events)], self._stories[: len(events)]
        self._vectors.drop_before(first + len(events))
        self._forget_places()

    def erase(self, deletions: Sequence[tuple[int, Deletion]]) -> None:
        """Each comes with the number of the first post after it, from which on it has no effect."""
        authors = {each.author: after for after, each in deletions if each.author is not None}
        for after, deletion in deletions:
            if deletion.author is None:
                self._erase_post(deletion.id, after)
        if not authors:
            return
        for place, post in enumerate(self._posts):
            if post.author in authors and self._vectors.first + place < authors[post.author]:
                self._erase_recent(place)
        for sample in self._samples.values():
            sample.posts = [held for held in sample.posts if held.post.author not in authors]

    def save(self) -> dict[str, Any]:
        posts = msgspec.msgpack.encode(_Saved(self._posts, self._stories, self._samples))
        return super().save() | {"posts": posts}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        held = msgspec.msgpack.decode(saved["posts"], type=_Saved)
        self._posts, self._stories, self._samples = held.posts, held.stories, held.samples
        self.end = self._vectors.first + len(self._posts)

    def _events_of(self, begin: int, end: int) -> Ints:
        offset = self._features.first
        return self._features.records["event"][begin - offset : end - offset]

    def _extended(self, event: int, members: list[int], *, keeps_all: bool = False) -> Sample:
        first = self._vectors.first
        sample = self._samples.get(event) or Sample(self._posts[event - first].id)
        size = sample.size + len(members)
        posts = [held for held in sample.posts if keeps_all or is_sampled(held.rank, size)]
        for rank, number in enumerate(members, sample.size):
            if (keeps_all or is_sampled(rank, size)) and (held := self._hold(number, rank)):
                posts.append(held)
        feeds = [getattr(self._posts[number - first], "feed", None) for number in members]
        distinct = list(filter(None, dict.fromkeys([*sample.feeds, *feeds])))
        return Sample(sample.id, size, posts, distinct[:MOST_FEEDS])

    def _hold(self, number: int, rank: int) -> HeldPost | None:
        place = number - self._vectors.first
        if isinstance(post := self._posts[place], Deletion):
            return None
        vector = self._vectors.rows_of(number).tobytes()
        return HeldPost(number, rank, self._stories[place], post, vector)

    def _forget_places(self) -> None:
        """Most streams have no deletions, so posts are indexed by id only when one comes."""
        self._recent_places: dict[str, int] = {}
        self._indexed_posts = 0
        self._samples_by_post: dict[str, Sample] | None = None

    def _erase_post(self, post_id: str, after: int) -> None:
        unindexed = self._posts[self._indexed_posts : after - self._vectors.first]
        self._recent_places.update(zip((post.id for post in unindexed), count(self._indexed_posts)))
        self._indexed_posts += len(unindexed)
        if post_id in self._recent_places:
            self._erase_recent(self._recent_places[post_id])
        if self._samples_by_post is None:
            samples = self._samples.values()
            self._samples_by_post = {held.post.id: s for s in samples for held in s.posts}
        if sample := self._samples_by_post.pop(post_id, None):
            sample.posts = [held for held in sample.posts if held.post.id != post_id]

    def _erase_recent(self, place: int) -> None:
        self._posts[place] = Deletion(self._posts[place].id)
