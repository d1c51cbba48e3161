"""The compiled methods, against the same rules in plain Python."""

import math
from collections import Counter, defaultdict

import pytest

from rainband.apps.stories import StoryDetector
from rainband.apps.stories.search.lsh import Hyperplanes
from rainband.apps.stories.text.tokenizer import Tokenizer
from tests.apps.stories.streams import chatter

UNIT = 2**15


def vectors_of(posts):
    """TF-IDF over the posts so far, at unit length, rarest term first."""
    counts = Counter()
    for seen, post in enumerate(posts, 1):
        words = dict.fromkeys(post.text.split())
        counts.update(list(words))
        ordered = sorted(words, key=counts.get)
        idf = {word: math.log((seen + 500) / counts[word]) for word in ordered}
        length = math.hypot(*(idf[word] for word in words))
        yield {word: math.ceil(UNIT * idf[word] / length) for word in ordered}


def nearest_first(vectors, post, others):
    def product(other):
        return sum(weight * vectors[other].get(word, 0) for word, weight in vectors[post].items())

    ranked = sorted(((product(other), other) for other in set(others)), reverse=True)
    return [(min(score / UNIT**2, 1), other) for score, other in ranked if score]


def best(scores, count):
    return sorted(scores, key=lambda other: (scores[other], other), reverse=True)[:count]


def burst_of(post, earlier):
    uses = sum(other >= post - 64 for other in earlier[-64:])
    usual = 64 * (len(earlier) + 1) / (post + 1 + 500)
    return max(uses - usual, 0) / (uses + 16)


def index_method(vectors, begins_story):
    postings = defaultdict(list)
    for post, vector in enumerate(vectors):
        scores = Counter()
        visits = [(word, other) for word in vector for other in postings[word][::-1][:64]]
        for word, other in visits[:448]:
            scores[other] += vector[word] * vectors[other][word]
        neighbours = nearest_first(vectors, post, best(scores, 24))[:16]
        burst = max((burst_of(post, postings[word]) for word in vector), default=0)
        familiarity = sum((vector[w] / UNIT) ** 2 * len(postings[w][-64:]) / 64 for w in vector)
        fresh = math.prod(1 - similarity**2 for similarity, _ in neighbours) * (1 - burst / 3)
        novelty = fresh * (1 - min(familiarity, 1) / 3) * (1 if begins_story[post] else 0.9)
        yield novelty, fresh >= 0.74, neighbours
        for word in vector:
            postings[word].append(post)


def lsh_method(vectors, seed):
    planes, tokenizer, buckets = Hyperplanes(seed), Tokenizer(), defaultdict(list)
    term = {word: tokenizer.terms([word]).rows[0, 0] for word in set().union(*vectors)}
    for post, vector in enumerate(vectors):
        keys = []
        if vector:
            sums = sum(planes.components(term[w]).astype(int) * vector[w] for w in vector)
            keys = [(table, *(sums[13 * table : 13 * table + 13] > 0)) for table in range(36)]
        collisions = Counter(other for key in keys for other in buckets[key][-20:])
        candidates = best(collisions, 3 * 36)
        neighbours = nearest_first(vectors, post, candidates)
        if not neighbours or 1 - neighbours[0][0] > 0.4:
            recent = range(max(post - 500, 0), post)
            neighbours = nearest_first(vectors, post, [*candidates, *recent])
        novelty = 1 - (neighbours[0][0] if neighbours else 0)
        yield novelty, novelty >= 0.95, neighbours
        for key in keys:
            buckets[key].append(post)


def assert_agree(verdicts, expected):
    for verdict, (novelty, is_new, neighbours) in zip(verdicts, expected, strict=True):
        assert verdict.novelty == pytest.approx(novelty if verdict.text else 0, abs=1e-6)
        assert verdict.first == (is_new and bool(verdict.text) and verdict.story == verdict.id)
        assert verdict.nearest == (str(neighbours[0][1]) if neighbours else None)


def test_index():
    posts = chatter(2500)
    verdicts = StoryDetector().process(posts)
    begins_story = [verdict.story == verdict.id for verdict in verdicts]
    assert_agree(verdicts, index_method(list(vectors_of(posts)), begins_story))


def test_lsh():
    posts = chatter(1300)
    verdicts = StoryDetector("lsh", seed=5).process(posts)
    assert_agree(verdicts, lsh_method(list(vectors_of(posts)), seed=5))
    assert verdicts != StoryDetector("lsh", seed=6).process(posts)


def test_hyperplanes_agree_as_often_as_the_angle_says():
    planes = Hyperplanes(seed=1)
    agreements = []
    for term in range(1, 10**9, 10**7):
        a, b = planes.components(term).astype(int), planes.components(term * 7 + 1234).astype(int)
        agreements.append(((a > 0) == (a + b > 0)).mean())
    assert sum(agreements) / len(agreements) == pytest.approx(1 - 45 / 180, abs=0.01)
