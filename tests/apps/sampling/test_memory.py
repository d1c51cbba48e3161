"""One contract for every shared memory."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from rainband.apps.sampling import Sampler
from rainband.apps.sampling.memory import open_memory, process_memory
from rainband.flow.sampling.candidates import Candidates, Labels, Origin, SampleCandidate
from rainband.flow.sampling.memory import LocalMemory, Retention, RoundChange
from rainband.flow.sampling.rounds import hashes_of
from rainband.flow.sampling.sampler import taker
from tests.brokers import unique_name

REDIS = pytest.param("redis", marks=pytest.mark.servers)
LATE = 1_700_000_000_123_457
ORIGIN = Origin((0, ""), 1)


@pytest.fixture(params=["process", "sqlite", REDIS])
def connect(request, tmp_path):
    with ExitStack() as stack:
        location, name = str(tmp_path), unique_name()
        if request.param == "process":
            location = stack.enter_context(process_memory(name))
        elif request.param == "redis":
            location = os.environ["RAINBAND_REDIS"]
        yield lambda: stack.enter_context(closing(open_memory(location, name, durable=False)))


def candidate(hash_, group=None, time=0):
    return SampleCandidate(hash_, group, time, ORIGIN, hash_, b"\xff row")


def test_adding_is_idempotent_and_a_withdrawn_row_stays_away(connect):
    memory, rows = connect(), [candidate(2**63 - 1, "a", LATE), candidate(5)]
    retention = Retention(10, has_window=True)
    for latest in (LATE, 0):
        memory.admit(Candidates.of(rows), latest, retention)
    assert (memory.latest(), list(connect().candidates(["a", "b"]))) == (LATE, rows[:1])
    memory.withdraw([5, 6])
    memory.admit(Candidates.of(rows), 0, retention)
    withdrawn, kept = sorted(memory.candidates())
    assert (withdrawn.hash, withdrawn.origin, withdrawn.row, kept) == (5, None, None, rows[0])
    memory.expire(0)
    assert list(memory.candidates()) == rows[:1]


@pytest.mark.parametrize("connect", ["sqlite", REDIS], indirect=True)
def test_only_one_of_two_coordinators_ends_a_round(connect):
    memory = connect()
    memory.add([candidate(n, time=n) for n in (1, 2, 3)], 3)
    memory.advance([RoundChange(None, (), (0, 0), [3])])
    connect().advance([RoundChange(None, (), (0,), [2])])
    assert memory.stored_rounds([None, "other"]) == [(0, 0), ()]
    assert sorted(memory.stamps([None])[0]) == [(1, 1), (2, 2)]
    memory.expire(1)
    assert list(memory.candidates()) == [candidate(2, time=2)]
    memory.expire(2)
    assert memory.stored_rounds([None]) == [()]


@pytest.mark.parametrize("connect", ["sqlite", REDIS], indirect=True)
@pytest.mark.parametrize("window", [None, 0.01])
def test_racing_coordinators_reach_the_sample_of_one(connect, window):
    def work(memory, starts):
        sampler = Sampler(10, window=window, memory=memory)
        for start in starts:
            block = range(start, start + 200)
            groups, times = (
                Labels.of(str(n % 3) for n in block),
                window and [LATE + n for n in block],
            )
            hashes, rows = hashes_of(1, "0", block), taker([b"%d" % n for n in block])
            sampler.admit(sampler.screen(hashes, ORIGIN, block, rows, groups, times))
        return sampler

    starts, memories = range(0, 30_000, 200), [connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        samplers = list(pool.map(work, memories, [starts[n % 3 :: 3] for n in range(4)]))
    assert samplers[0].samples() == work(LocalMemory(), starts).samples()
    assert len(list(memories[0].candidates())) < (800 if window else 120)
