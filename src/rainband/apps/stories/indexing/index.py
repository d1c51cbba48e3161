"""Takes each page through the window, the weights and the search.

Adding a post is cheap, and searching is not. So tasks can share the work, with the same results,
if each adds every page and searches for only some.
"""

from collections.abc import Callable
from typing import NamedTuple

from rainband.apps.stories.indexing.search import Findings, Search
from rainband.apps.stories.indexing.weights import Vocabulary
from rainband.apps.stories.indexing.window import Admitted, Arrivals, View, Window
from rainband.apps.stories.methods import METHODS
from rainband.apps.stories.semantic.meanings import Meanings
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.support.kernels import Ragged
from rainband.apps.stories.support.later import Later, ready, start
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.words.scribe import Noted, Wording
from rainband.connectors.posts.page import Page


class Found(NamedTuple):
    findings: Findings
    nearest_ids: list[str | None]


class Searched(NamedTuple):
    """A page, and all that the judge needs to know of its new posts."""

    page: Page
    admitted: Admitted
    vectors: Ragged
    found: Later[Found]

    def __record_count__(self) -> int:
        return len(self.admitted.places)


class Index(Saveable):
    saved = ("_window", "_vocabulary", "_search", "_meanings")

    def __init__(self, settings: Settings) -> None:
        self._window = Window(settings.window, settings.horizon.total_seconds())
        self._vocabulary = Vocabulary(memory=settings.window)
        self._search = Search(METHODS[settings.method], settings.seed)
        self._meanings = Meanings() if settings.sentence_model else None

    def search(self, noted: Noted, threads: int) -> Searched:
        """Add the next page, and start to search for its posts' neighbours."""
        admitted, vectors, job = self.add(noted.arrivals, noted.wording.result())
        return Searched(noted.page, admitted, vectors, start(job, threads, len(admitted.places)))

    def add(
        self, arrivals: Arrivals, wording: Wording
    ) -> tuple[Admitted, Ragged, Callable[[], Found]]:
        """The last result is the job of searching. Any thread may run it, at any time, or none."""
        admitted, view = self._window.admit(arrivals)
        wording = wording.at(admitted.places)
        weighed = self._vocabulary.weigh(wording.ragged)
        find = self._search.add(weighed, view.visibility)
        if self._meanings:
            vectors = self._search.vectors.view()
            find = self._meanings.add(wording.embeddings, vectors, view.visibility, find)
            self._meanings.drop_before(admitted.oldest_after)
        self._search.drop_before(admitted.oldest_after)
        return admitted, weighed.vectors, lambda: _with_ids(find(), view)

    def preview(self, noted: Noted) -> Searched:
        """What `search` would give for a page of one untimed post. Nothing changes."""
        (admitted, view), wording = self._window.preview(), noted.wording.result()
        weighed = self._vocabulary.preview(wording.ragged)
        findings = self._search.preview(weighed, view.visibility)
        if self._meanings:
            vectors = self._search.vectors.preview(weighed.vectors)
            embedding = wording.embeddings
            findings = self._meanings.preview(embedding, vectors, view.visibility, findings)
        return Searched(noted.page, admitted, weighed.vectors, ready(_with_ids(findings, view)))


def _with_ids(findings: Findings, view: View) -> Found:
    return Found(findings, view.ids_of(findings.neighbours.posts[:, 0]))
