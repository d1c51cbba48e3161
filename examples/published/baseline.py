"""The baseline: one bolt does everything.

rainband run examples/published/baseline.py -o input=posts.jsonl -o output=novelty.jsonl
"""

from typing import Any

import numpy as np

from examples.published.blocks import TextBlock, WindowReplica
from examples.published.files import Posts, Write
from examples.published.settings import LSH, SETTINGS
from examples.published.stage import Stage
from rainband import Topology
from rainband.apps.stories.clustering.novelty import distance_of
from rainband.apps.stories.kernels import Floats
from rainband.apps.stories.search.neighbours import NeighbourSearch
from rainband.apps.stories.search.tfidf import Vocabulary
from rainband.apps.stories.text.tokenizer import Tokenizer


class Detect(Stage):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.tokenizer, self.vocabulary = Tokenizer(), Vocabulary(memory=storm_conf["window"])
        self.window, self.search = WindowReplica(), NeighbourSearch(LSH, storm_conf["seed"])

    def work(self, posts: TextBlock) -> Floats:
        weighted = self.vocabulary.weigh(self.tokenizer.terms(posts.texts))
        find = self.search.add(weighted, self.window.apply(posts.update))
        self.search.drop_before(posts.update.oldest_after)
        nearest = find().neighbours.similarities[:, 0]
        return distance_of(nearest, has_terms=np.diff(weighted.vectors.starts) > 0)


class Baseline(Topology):
    config = SETTINGS

    posts = Posts.spec()
    novelty = Detect.spec(inputs=[posts])
    write = Write.spec(inputs=[posts, novelty])
