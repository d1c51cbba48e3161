"""Notes what posts say. It remembers nothing, so any number of tasks can share its work."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.kernels import Ints, Ragged, SmallInts
from rainband.apps.stories.search.window import PostMetadata
from rainband.apps.stories.settings import DetectorSettings
from rainband.apps.stories.text.characters import PackedTexts
from rainband.apps.stories.text.embedder import Embedder, Embeddings
from rainband.apps.stories.text.tokenizer import Tokenizer, pack_texts
from rainband.apps.stories.threads import Deferred, submit
from rainband.connectors.posts.post import RecordBatch


class TextFeatures(NamedTuple):
    """What each event says. A deletion says nothing."""

    starts: Ints
    terms: SmallInts
    embeddings: Embeddings
    """They have no columns unless the method has a model."""

    @property
    def ragged(self) -> Ragged:
        return Ragged(self.starts, self.terms)

    def at(self, places: Ints) -> "TextFeatures":
        """Only these events. They are in order."""
        lengths = np.diff(self.starts)
        if len(places) == len(lengths):
            return self
        is_kept = np.repeat(np.isin(np.arange(len(lengths)), places), lengths)
        starts = np.append(0, np.cumsum(lengths[places]))
        return TextFeatures(starts, self.terms[is_kept], self.embeddings[places])


class FeaturizedBatch(NamedTuple):
    """A page, and all that the index needs to know of it."""

    page: RecordBatch
    metadata: PostMetadata
    text_features: Deferred[TextFeatures]

    def __record_count__(self) -> int:
        return len(self.metadata.ids)


class Featurizer:
    def __init__(self, settings: DetectorSettings, threads: int = 1) -> None:
        self._tokenizer, self._threads = Tokenizer(settings.spellings), threads
        model = settings.sentence_model
        self.embedder = Embedder(model, threads) if model else None

    def featurize(self, page: RecordBatch) -> FeaturizedBatch:
        texts = page.columns.texts
        text_features = submit(
            partial(self._wording_of, texts, pack_texts(texts)), self._threads, len(texts)
        )
        return FeaturizedBatch(page, PostMetadata.of(page), text_features)

    def _wording_of(self, texts: list[str], prepared: PackedTexts) -> TextFeatures:
        starts, rows = self._tokenizer.scan(prepared)
        return TextFeatures(starts, rows[:, :1].copy(), self._embed(texts, starts))

    def _embed(self, texts: list[str], starts: Ints) -> Embeddings:
        if not self.embedder:
            return np.zeros((len(texts), 0), np.int8)
        # A post without terms is no news and nobody's neighbour, whatever a model makes of it.
        counted = zip(texts, np.diff(starts), strict=True)
        return self.embedder.embed([text if terms else "" for text, terms in counted])
