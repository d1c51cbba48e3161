"""The protocol, without an engine."""

import math
import random
from collections import Counter, deque
from itertools import combinations
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband.apps.sampling import Sampler
from rainband.core.errors import UsageError
from rainband.flow.sampling.candidates import Origin
from rainband.flow.sampling.memory import LocalMemory
from rainband.flow.sampling.rounds import Rounds, hashes_of
from rainband.flow.sampling.sampler import taker

UNEQUAL = {"tiny": 1, "small": 9, "large": 290}
SIZE, TRIALS = 10, 500


class StaleView(LocalMemory):
    """What a site sees that hears of each round some blocks late."""

    def __init__(self, memory, delay):
        super().__init__()
        self._memory, self._heard = memory, deque([Rounds.of([()])] * delay)

    def rounds(self, groups):
        self._heard.append(self._memory.rounds(groups))
        return self._heard.popleft()


def blocks_of(sources, length):
    return [
        (source, range(start, min(start + length, rows)))
        for source, rows in sources.items()
        for start in range(0, rows, length)
    ]


def sample_across(blocks, size, seed, delay=0, hashing=hashes_of):
    """Return the sample, and the number of candidates that were sent."""
    memory, sent = LocalMemory(), 0
    site = Sampler(size, memory=StaleView(memory, delay))
    coordinator = Sampler(size, memory=memory)
    for source, positions in blocks:
        rows = taker([(source, position) for position in positions])
        passing = site.screen(hashing(seed, source, positions), Origin((source,)), positions, rows)
        coordinator.admit(passing)
        sent += len(passing)
    (sample,) = coordinator.samples()
    return sample, sent


def p_value(counts, expected, taken_share=0):
    """Of Pearson's chi-square, by Wilson and Hilferty's approximation.

    Drawing without replacement narrows each count's variance by the share that is taken.
    """
    statistic = sum((counts[cell] - due) ** 2 / due for cell, due in expected.items())
    freedom = len(expected) - 1
    spread = 2 / (9 * freedom)
    root = (statistic / (1 - taken_share) / freedom) ** (1 / 3)
    return 1 - NormalDist(1 - spread, math.sqrt(spread)).cdf(root)


def uniformity(draw):
    """The lesser p-value, of the rows' counts and of the sources' counts."""
    rows = Counter(row for seed in range(TRIALS) for row in draw(seed))
    sources = Counter(source for source, _ in rows.elements())
    share = SIZE / sum(UNEQUAL.values())
    each_row = {(name, n): TRIALS * share for name, count in UNEQUAL.items() for n in range(count)}
    each_source = {name: TRIALS * share * count for name, count in UNEQUAL.items()}
    assert rows.total() == TRIALS * SIZE
    return min(p_value(rows, each_row, share), p_value(sources, each_source, share))


@pytest.mark.parametrize("delay", [0, 4], ids=["fresh", "stale"])
def test_rows_of_very_unequal_sources_are_equally_likely(delay):
    blocks = blocks_of(UNEQUAL, 20)
    assert uniformity(lambda seed: sample_across(blocks, SIZE, seed, delay)[0].rows) > 0.01


def favouring_small_sources(seed, source, positions):
    return hashes_of(seed, source, positions) >> (source != "large")


def favouring_early_rows(seed, source, positions):
    return hashes_of(seed, source, positions) >> (np.array(positions) < 20)


def forgetting_the_source(seed, source, positions):
    return hashes_of(seed, "", positions)


@pytest.mark.parametrize("hashing", [favouring_small_sources, favouring_early_rows])
def test_the_same_test_fails_a_biased_sampler(hashing):
    blocks = blocks_of(UNEQUAL, 100)
    assert uniformity(lambda seed: sample_across(blocks, SIZE, seed, 0, hashing)[0].rows) < 1e-6


@pytest.mark.parametrize(
    ("hashing", "is_fair"), [(hashes_of, True), (forgetting_the_source, False)]
)
def test_every_subset_is_equally_likely(hashing, is_fair):
    sources, trials = {"one": 2, "other": 8}, 1500
    blocks = blocks_of(sources, 3)
    drawn = Counter(tuple(sample_across(blocks, 2, n, 1, hashing)[0].rows) for n in range(trials))
    subsets = list(combinations([(name, n) for name in sources for n in range(sources[name])], 2))
    assert (p_value(drawn, dict.fromkeys(subsets, trials / len(subsets))) > 0.01) == is_fair


def test_order_repeats_and_stale_rounds_change_only_the_messages():
    blocks = blocks_of({"a": 20_000, "b": 300}, 50)
    expected, fewest = sample_across(blocks, 20, seed=1)
    jumbled = random.Random(0).sample(blocks * 2, 2 * len(blocks))
    assert sample_across(jumbled, 20, seed=1)[0] == expected
    stale, sent = sample_across(blocks, 20, seed=1, delay=50)
    assert stale == expected
    assert sent > 2 * fewest


def test_messages_grow_with_the_logarithm_and_the_estimate_is_close():
    for rows in (10**4, 10**5, 10**6):
        sample, sent = sample_across(blocks_of({"a": rows}, rows // 200), 200, seed=3)
        assert 0.7 < sent / (200 * (1 + math.log2(rows / 200))) < 1.3
        assert sample.estimate == pytest.approx(rows, rel=0.25)


@pytest.mark.parametrize("size", [1, 5])
def test_the_estimates_of_many_small_samples_add_up(size):
    sampler = Sampler(size, seed=1)
    sampler.add(range(100_000), groups=[n % 2500 for n in range(100_000)])
    assert sum(sample.estimate for sample in sampler.samples()) == pytest.approx(100_000, rel=0.04)


def test_the_hashes_never_change():
    first = [4425061260982650489, 8011191275922321889]
    assert hashes_of(1, "0", range(2)).tolist() == hashes_of(1, "0", [0, 1]).tolist() == first


@given(
    rows=st.lists(st.tuples(st.sampled_from("aab"), st.integers(0, 60)), min_size=40, max_size=300),
    size=st.integers(1, 6),
    length=st.integers(1, 80),
    window=st.none() | st.integers(1, 50),
    is_in_order=st.booleans(),
)
def test_each_group_has_its_smallest_hashes_in_the_window(rows, size, length, window, is_in_order):
    rows = sorted(rows, key=lambda row: row[1]) if is_in_order else rows
    sampler, hashes = Sampler(size, window=window, seed=5), hashes_of(5, "0", range(len(rows)))
    for _, block in blocks_of({"": len(rows)}, length):
        groups, times = zip(*(rows[n] for n in block), strict=True)
        sampler.add(block, groups=groups, times=times if window else None)
        start = max(time for _, time in rows[: block.stop]) - (window or math.inf)
        recent = sorted((n for n in range(block.stop) if rows[n][1] > start), key=hashes.item)
        best = {key: sorted([n for n in recent if rows[n][0] == key][:size]) for key in "ab"}
        assert {sample.group: sample.rows for sample in sampler.samples()} == {
            key: own for key, own in best.items() if own
        }


def test_memory_is_bounded_in_a_long_window_and_as_groups_come_and_go():
    sampler = Sampler(20, window=50_000, seed=1, memory=(memory := LocalMemory()))
    for _, block in blocks_of({"": 200_000}, 1000):
        sampler.add(block, times=block)
        assert len(memory.candidates()) < 2 * 20 * (2 + math.log2(50_000 / 20))
    assert sampler.samples()[0].estimate == pytest.approx(50_000, rel=0.5)

    sampler = Sampler(20, window=100, seed=1, memory=(memory := LocalMemory()))
    for _, block in blocks_of({"": 5000}, 10):
        sampler.add(block, groups=block, times=block)
    assert 100 <= len(memory.candidates()) <= 130


def test_mistakes_are_explained():
    with pytest.raises(UsageError, match="whole number"):
        Sampler(0)
    with pytest.raises(UsageError, match="times"):
        Sampler(1, window="1m").add(["row"])
    with pytest.raises(UsageError, match="one group"):
        Sampler(1).add(["row"], groups=[])
