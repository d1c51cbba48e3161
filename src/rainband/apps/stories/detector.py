"""`StoryDetector`: the featurizer, the index and the clusterer in one object, with no engine."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from rainband.apps.stories.clustering.clusterer import Clusterer
from rainband.apps.stories.results import Alert, Story, Verdict
from rainband.apps.stories.search.index import PostIndex
from rainband.apps.stories.selection import KindChoice, Period, Selection
from rainband.apps.stories.settings import HORIZON, WINDOW, DetectorSettings
from rainband.apps.stories.text.featurizer import Featurizer
from rainband.apps.stories.threads import default_threads
from rainband.connectors.posts.post import (
    MAX_BATCH_EVENTS,
    Deletion,
    Event,
    Post,
    RecordBatch,
    check_events,
)
from rainband.core.errors import UsageError

_ROUND_EVENTS = 8 * MAX_BATCH_EVENTS


class StoryDetector:
    """Spots the first post about each new event, and ranks the stories that follow.

    Time and memory per post are bounded. Only the method "semantic" catches pure paraphrase.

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
        method: "index", "semantic", or "lsh" (Petrović, Osborne and Lavrenko, 2010).
        window: How many of the latest posts a post is compared with.
        horizon: Posts further apart in time than this are not compared.
        seed: Chooses the hyperplanes of "lsh".
        spellings: Maps a word to its replacement, or to "" to drop the word.
        model: For "semantic", an ONNX sentence model: a folder, or a name on Hugging Face.
        threads: By default one per core. Does not affect the results.
        sensitivity: Above 1, alerts come earlier and more of them are wrong. From 0.25 to 4.
    """

    def __init__(
        self,
        method: str = "index",
        *,
        window: int = WINDOW,
        horizon: timedelta = HORIZON,
        seed: int = 0,
        spellings: Mapping[str, str] | None = None,
        model: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        sensitivity: float = 1.0,
    ) -> None:
        model = os.fspath(model) if isinstance(model, os.PathLike) else model
        settings = DetectorSettings(method, window, horizon, seed, spellings, model, sensitivity)
        self._threads = threads or default_threads()
        self._featurizer = Featurizer(settings, self._threads)
        self._index, self._clusterer = PostIndex(settings), Clusterer(settings)
        self._is_mid_batch = False
        self.alerts: list[Alert] = []
        """The alerts raised by the latest call of `process` or `forget`, in order."""

    @property
    def posts(self) -> int:
        """The number of posts processed."""
        return self._clusterer.posts

    @property
    def repeats(self) -> int:
        """The number of posts dropped because a post in the window had the same id."""
        return self._clusterer.repeats

    def process(self, events: Iterable[Event], *, check_types: bool = True) -> list[Verdict]:
        """Return a verdict for each new post, in order, and apply any deletions.

        Results do not depend on how the stream is split between calls, but large calls are faster.
        So is `check_types=False`, which is safe for posts from a `PostReader`.
        """
        events = list(events)
        if check_types:
            check_events(events)
        if self._is_mid_batch:
            raise UsageError(
                "This detector was interrupted in the middle of a batch: create a new one."
            )
        self._is_mid_batch, self.alerts = True, []
        verdicts: list[Verdict] = []
        for begin in range(0, len(events), _ROUND_EVENTS):
            chunk = events[begin : begin + _ROUND_EVENTS]
            batches = (
                RecordBatch(chunk[i : i + MAX_BATCH_EVENTS])
                for i in range(0, len(chunk), MAX_BATCH_EVENTS)
            )
            # Each stage starts all its batches before the next stage waits, so threads overlap.
            featurized = list(map(self._featurizer.featurize, batches))
            searched = [self._index.search(batch, self._threads) for batch in featurized]
            for rows, raised in self._clusterer.cluster(searched, self._threads):
                verdicts += rows
                self.alerts += (raised_alert.alert for raised_alert in raised)
        self._is_mid_batch = False
        return verdicts

    def preview(self, text: str) -> Verdict:
        """Return the verdict that an untimed post with the id "" would get. Changes no state."""
        check_events([post := Post("", text)])
        return self._clusterer.preview(
            self._index.preview(self._featurizer.featurize(RecordBatch([post])))
        )

    def forget(self, post_id: str) -> None:
        """Erase a post's text, and exclude the post from all later comparisons."""
        self.process([Deletion(post_id)])

    def top(
        self,
        count: int | None = 10,
        *,
        kind: KindChoice = "all",
        since: datetime | None = None,
        until: datetime | None = None,
        per: Period | None = None,
        watch: Sequence[str] = (),
        mute: Sequence[str] = (),
    ) -> list[Story]:
        """Return the best stories, news first. A story is one event with two posts or more.

        Args:
            count: The number of stories, in all or per period. None returns all retained stories.
            kind: "news", "calendar", "chatter", "automated" or "all".
            since: Only stories that began at this time or later. With no zone it is in UTC.
            until: Only stories that began before this time.
            per: "day" or "week", to rank each period's stories separately.
            watch: Only stories about one of these words or phrases, or by one of these @accounts.
            mute: No stories about one of these words or phrases, or mostly by a listed @account.
        """
        if count is not None and count < 0:
            raise UsageError("Ask for 0 stories or more.")
        ranker = self._clusterer.events.ranker
        selection = Selection(kind, since, until, per, watch, mute)
        return ranker.select(ranker.candidates({}), selection, count)
