"""From texts to TF-IDF vectors: in one stage, or in five."""

from typing import Any

import numpy as np

from examples.published.blocks import Block, TextBlock
from examples.published.stage import SplitStage, Stage
from rainband.apps.stories.kernels import Floats, Ints, Ragged
from rainband.apps.stories.search.tfidf import Vocabulary, assemble, idf_of
from rainband.apps.stories.text.tokenizer import Tokenizer


class Vectors(Stage):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.tokenizer, self.vocabulary = Tokenizer(), Vocabulary(memory=storm_conf["window"])

    def work(self, posts: TextBlock) -> Block:
        return Block(self.vocabulary.weigh(self.tokenizer.terms(posts.texts)).vectors, posts.update)


class Words(Stage):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.tokenizer = Tokenizer()

    def work(self, posts: TextBlock) -> Block:
        starts, rows = self.tokenizer.terms(posts.texts)
        return Block(Ragged(starts, rows[:, :1].copy()), posts.update)


class PartialCounts(SplitStage):
    """Each task counts some of the terms. All see every post, so their counts halve in step."""

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.vocabulary = Vocabulary(memory=storm_conf["window"])

    def work(self, words: Block) -> tuple[Ints, Ints]:
        starts, rows = words.terms
        own = np.flatnonzero(rows[:, 0] % self.parts == self.part)
        return own, self.vocabulary.count(Ragged(own.searchsorted(starts), rows[own]))


class Frequencies(Stage):
    """Puts the partial counts back in the order of the posts' terms."""

    def work(self, partial_counts: list[tuple[Ints, Ints]]) -> Ints:
        frequencies = np.empty((sum(len(rows) for rows, _ in partial_counts), 2), np.int64)
        for rows, counts in partial_counts:
            frequencies[rows] = counts
        return frequencies


class PartialVectors(SplitStage):
    """Each task weighs some of a block's terms."""

    def work(self, frequencies: Ints) -> Floats:
        own = self.share_of(len(frequencies))
        return idf_of(frequencies[own.start : own.stop])


class Assemble(Stage):
    def work(self, words: Block, frequencies: Ints, partial_vectors: list[Floats]) -> Block:
        weighted = assemble(words.terms, frequencies, np.concatenate(partial_vectors))
        return Block(weighted.vectors, words.update)
