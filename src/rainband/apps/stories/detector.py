"""First story detection: the stages, put together."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.alerts import Alert, Alerter
from rainband.apps.stories.characters import Texts
from rainband.apps.stories.growth import Growth, Progress
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.apps.stories.lanes import lanes
from rainband.apps.stories.linking import Linker, Links
from rainband.apps.stories.methods import HORIZON, MAX_WINDOW, METHODS, WINDOW
from rainband.apps.stories.novelty import novelty_of
from rainband.apps.stories.ranking import MAX_STORIES, Ranking
from rainband.apps.stories.search import Findings, Search
from rainband.apps.stories.story import Story
from rainband.apps.stories.terms import Tokenizer, pack
from rainband.apps.stories.weights import Vocabulary
from rainband.apps.stories.window import Admitted, Window
from rainband.connectors.posts.post import Deletion, Event, check_events
from rainband.core.errors import UsageError

_CHUNK_POSTS = 4096


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """What the detector makes of one post, knowing only the posts before it."""

    id: str
    novelty: float
    """From 0, for a copy or a post with no words, to 1 for a post like no other."""
    first: bool
    """Whether it begins a story, and is new enough to be worth a look."""
    nearest: str | None
    story: str
    """The id of its story's first post."""
    time: datetime | None
    author: str | None
    text: str


class _Judged(NamedTuple):
    novelty: Floats
    first: NDArray[np.bool_]
    nearest: Ints
    links: Links
    progress: Progress
    ended_stories: list[int]


class StoryDetector:
    """Spots the first post about each new event, and ranks the stories that follow.

    Time and memory per post are bounded. It matches words, so it misses pure paraphrase.

    >>> from rainband.connectors.posts import Post
    >>> detector = StoryDetector()
    >>> quake, echo = detector.process([
    ...     Post("1", "Strong earthquake shakes Port Avel", author="ana"),
    ...     Post("2", "earthquake in Port Avel, everything is shaking", author="ben"),
    ... ])
    >>> quake.first, echo.first, echo.story
    (True, False, '1')
    >>> [story.authors for story in detector.top()]
    [2]

    Args:
        method: "index", or "lsh" (Petrović, Osborne and Lavrenko, 2010).
        window: How many of the latest posts a post is compared with.
        horizon: Posts further apart in time than this are not compared.
        seed: Chooses the hyperplanes of "lsh".
        spellings: From a word to the word to read it as, or to "" to leave it out.
        threads: By default one for each core. Results never differ.
    """

    def __init__(
        self,
        method: str = "index",
        *,
        window: int = WINDOW,
        horizon: timedelta = HORIZON,
        seed: int = 0,
        spellings: Mapping[str, str] | None = None,
        threads: int | None = None,
    ) -> None:
        if method not in METHODS:
            raise UsageError(f"There is no method {method!r}: use one of {list(METHODS)}.")
        if not 0 < window <= MAX_WINDOW:
            raise UsageError(f"Use a window of 1 to {MAX_WINDOW:,} posts.")
        if not isinstance(horizon, timedelta) or horizon <= timedelta(0):
            raise UsageError("Use a horizon above zero, such as timedelta(days=3).")
        if not isinstance(spellings, Mapping | None):
            raise UsageError('Give spellings as a dict, such as {"quake": "earthquake"}.')
        self._is_mid_batch = False
        self._method = METHODS[method]
        self._threads = threads or min(os.cpu_count() or 1, 8)
        self._window = Window(window, horizon.total_seconds())
        self._tokenizer = Tokenizer(spellings)
        self._vocabulary = Vocabulary(memory=window)
        self._search = Search(self._method, seed)
        self._linker = Linker()
        self._growth = Growth(window)
        self._ranking = Ranking(window, self._tokenizer)
        self._alerter = Alerter(self._tokenizer, self._ranking)

    @property
    def posts(self) -> int:
        """How many have been judged."""
        return self._window.end

    @property
    def repeats(self) -> int:
        """How many were dropped, because a post in the window had the same id."""
        return self._window.repeats

    @property
    def alerts(self) -> list[Alert]:
        """The stories that took off during the latest call of `process` or `forget`, in order."""
        return self._alerter.raised

    def process(self, events: Iterable[Event], *, check_types: bool = True) -> list[Verdict]:
        """Judge the next posts, in order, and act on any deletions among them.

        How the stream is divided between calls makes no difference, but large calls are faster.
        So is leaving out `check_types`, which posts from a `PostReader` do not need.
        """
        events = list(events)
        if check_types:
            check_events(events)
        if self._is_mid_batch:
            raise UsageError(
                "This detector was interrupted in the middle of its work: make another."
            )
        self._is_mid_batch = True
        self._alerter.raised = []
        verdicts: list[Verdict] = []
        under_way: deque[tuple[Admitted, Future[_Judged]]] = deque()
        with lanes(self._threads if len(events) > _CHUNK_POSTS else 1) as (
            indexer,
            searchers,
            linker,
        ):
            for begin in range(0, len(events), _CHUNK_POSTS):
                admitted = self._window.admit(events[begin : begin + _CHUNK_POSTS])
                texts = pack([post.text for post in admitted.posts])
                authors = Texts.of([post.author or "" for post in admitted.posts])
                indexed = indexer.submit(self._index, admitted, texts)
                found = searchers.submit(lambda job: job.result()(), indexed)
                under_way.append((admitted, linker.submit(self._judge, admitted, authors, found)))
                if len(under_way) > 2 * self._threads:
                    verdicts += self._report(*under_way.popleft())
            while under_way:
                verdicts += self._report(*under_way.popleft())
        self._is_mid_batch = False
        return verdicts

    def forget(self, post_id: str) -> None:
        """Erase a post's text, and compare no later post with it."""
        self.process([Deletion(post_id)])

    def top(self, count: int = 10) -> list[Story]:
        """The stories that gained authors fastest, best first. A story has two posts or more."""
        if not 0 <= count <= MAX_STORIES:
            raise UsageError(f"The best {MAX_STORIES:,} stories are kept: ask for no more.")
        return [
            dossier.describe(score, self._tokenizer, self._vocabulary.rarity)
            for score, dossier in self._ranking.best(count)
        ]

    def _index(self, admitted: Admitted, texts: Texts) -> Callable[[], tuple[Ragged, Findings]]:
        """Index the next posts, and return the job of searching for their neighbours."""
        weighed = self._vocabulary.weigh(self._tokenizer.terms(texts))
        search = self._search.add(weighed, admitted.visibility)
        self._search.drop_before(admitted.oldest_after)
        return lambda: (weighed.vectors, search())

    def _judge(
        self, admitted: Admitted, authors: Texts, found: Future[tuple[Ragged, Findings]]
    ) -> _Judged:
        vectors, findings = found.result()
        neighbours = findings.neighbours
        links = self._linker.link(vectors, admitted.times, neighbours)
        progress = self._growth.count(
            admitted, authors, vectors, neighbours.similarities[:, 0], links
        )
        ended = self._linker.drop_before(admitted.oldest_after)
        has_terms, begins_story = np.diff(vectors.starts) > 0, links.stories == admitted.numbers
        novelty, first = novelty_of(findings, has_terms, begins_story, self._method.first_novelty)
        return _Judged(novelty, first, neighbours.posts[:, 0], links, progress, ended)

    def _report(self, admitted: Admitted, judged: Future[_Judged]) -> list[Verdict]:
        novelty, first, nearest, links, progress, ended = judged.result()
        review = partial(self._alerter.review, admitted, links.stories, progress)
        story_ids = self._ranking.add(admitted, links, progress, ended, review)
        self._alerter.drop(ended)
        columns = (novelty.tolist(), first.tolist(), admitted.ids_of(nearest), story_ids)
        return [
            Verdict(post.id, novelty, first, nearest, story, post.time, post.author, post.text)
            for post, novelty, first, nearest, story in zip(admitted.posts, *columns, strict=True)
        ]
