"""Notes what posts say. It remembers nothing, so any number of tasks can share its work."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.window import Arrivals
from rainband.apps.stories.semantic.embedding import Embedder, Embeddings
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.support.kernels import Ints, Ragged, SmallInts
from rainband.apps.stories.support.later import Later, start
from rainband.apps.stories.words.characters import Texts
from rainband.apps.stories.words.terms import Tokenizer, prepare
from rainband.connectors.posts.page import Page


class Wording(NamedTuple):
    """What each event says. A deletion says nothing."""

    starts: Ints
    terms: SmallInts
    embeddings: Embeddings
    """They have no columns unless the method has a model."""

    @property
    def ragged(self) -> Ragged:
        return Ragged(self.starts, self.terms)

    def at(self, places: Ints) -> "Wording":
        """Only these events. They are in order."""
        lengths = np.diff(self.starts)
        if len(places) == len(lengths):
            return self
        is_kept = np.repeat(np.isin(np.arange(len(lengths)), places), lengths)
        starts = np.append(0, np.cumsum(lengths[places]))
        return Wording(starts, self.terms[is_kept], self.embeddings[places])


class Noted(NamedTuple):
    """A page, and all that the index needs to know of it."""

    page: Page
    arrivals: Arrivals
    wording: Later[Wording]

    def __record_count__(self) -> int:
        return len(self.arrivals.ids)


class Scribe:
    def __init__(self, settings: Settings, threads: int = 1) -> None:
        self._tokenizer, self._threads = Tokenizer(settings.spellings), threads
        model = settings.sentence_model
        self.embedder = Embedder(model, threads) if model else None

    def note(self, page: Page) -> Noted:
        texts = page.columns.texts
        wording = start(partial(self._wording_of, texts, prepare(texts)), self._threads, len(texts))
        return Noted(page, Arrivals.of(page), wording)

    def _wording_of(self, texts: list[str], prepared: Texts) -> Wording:
        starts, rows = self._tokenizer.scan(prepared)
        return Wording(starts, rows[:, :1].copy(), self._embed(texts, starts))

    def _embed(self, texts: list[str], starts: Ints) -> Embeddings:
        if not self.embedder:
            return np.zeros((len(texts), 0), np.int8)
        # A post without terms is no news and nobody's neighbour, whatever a model makes of it.
        counted = zip(texts, np.diff(starts), strict=True)
        return self.embedder.embed([text if terms else "" for text, terms in counted])
