import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import Bolt, Grouping, Stream
from rainband.testing import TopologyDriver
from tests.parts import Numbers, Sink, firsts, topology


def spread(grouping, values, par=3):
    numbers = Numbers.spec()
    sample = topology(numbers=numbers, sink=Sink.spec(inputs={numbers: grouping}, par=par))
    driver = TopologyDriver(sample, feed={"numbers": [[value] for value in values]})
    driver.run()
    return [firsts(rows) for rows in driver.received("sink")]


@pytest.mark.parametrize("grouping", [Grouping.SHUFFLE, Grouping.NONE, Grouping.LOCAL_OR_SHUFFLE])
def test_shuffles_give_equal_shares(grouping):
    shares = spread(grouping, range(300))
    assert [len(share) for share in shares] == [100, 100, 100]
    assert sorted(n for share in shares for n in share) == list(range(300))


def test_all_gives_every_task_every_tuple_in_order():
    assert spread(Grouping.ALL, range(50)) == [list(range(50))] * 3


def test_global_uses_the_lowest_task():
    assert spread(Grouping.GLOBAL, range(5)) == [[0, 1, 2, 3, 4], [], []]


def test_fields_keeps_a_key_on_one_task_and_uses_all_tasks():
    shares = spread(Grouping.fields("n"), [f"key{n % 60}" for n in range(600)])
    assert sum(len(set(share)) for share in shares) == 60
    assert min(map(len, shares)) >= 100


@pytest.mark.parametrize(
    "equals",
    [
        [1, 1.0, True, Decimal(1), Fraction(1), np.int8(1), np.float32(1), 1 + 0j],
        [0.5, Decimal("0.50"), Fraction(1, 2), np.float32(0.5)],
        [0, -0.0, False],
        [2**70, float(2**70)],
        ["rain", np.str_("rain")],
        [(1, "a", None, b"x"), (1.0, "a", None, b"x")],
    ],
)
def test_equal_keys_of_different_types_meet(equals):
    shares = spread(Grouping.fields("n"), equals, par=31)
    assert max(map(len, shares)) == len(equals)


def test_fields_routes_alike_in_every_process():
    script = (
        "from rainband import Grouping\n"
        "from tests.core.test_grouping import spread\n"
        "print(spread(Grouping.fields('n'), ['a', b'b', None, ('c', 2.5), 7, 'd', 'e'], par=5))"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_custom_grouping_may_choose_one_task_or_several():
    def choose(values, tasks):
        return tasks[0] if values.n % 2 else tasks[1:]

    assert spread(Grouping.custom(choose), range(4)) == [[1, 3], [0, 2], [0, 2]]


def test_direct_stream_goes_where_the_sender_says():
    class Dealer(Bolt):
        outputs = [Stream(["n"], "dealt", direct=True)]

        def process(self, tup):
            task = self.tasks_of("sink")[tup.values.n % 2]
            assert self.emit(tup.values, "dealt", direct_task=task, need_task_ids=True) == [task]

    numbers = Numbers.spec(args=[5])
    dealer = Dealer.spec(inputs=[numbers])
    sink = Sink.spec(inputs={dealer["dealt"]: Grouping.DIRECT}, par=2)
    driver = TopologyDriver(topology(numbers=numbers, dealer=dealer, sink=sink))
    driver.run()
    assert [firsts(rows) for rows in driver.received("sink")] == [[0, 2, 4], [1, 3]]
    assert not driver.dead_letters


def test_named_streams_reach_only_their_subscribers():
    class Parity(Bolt):
        outputs = [Stream(["n"], "even"), Stream(["n"], "odd")]

        def process(self, tup):
            self.emit(tup.values, stream="odd" if tup.values.n % 2 else "even")

    numbers = Numbers.spec(args=[5])
    parity = Parity.spec(inputs=[numbers])
    odd, both = Sink.spec(inputs=[parity["odd"]]), Sink.spec(inputs=[parity["odd"], parity["even"]])
    driver = TopologyDriver(topology(numbers=numbers, parity=parity, odd=odd, both=both))
    driver.run()
    assert firsts(driver.received("odd")[0]) == [1, 3]
    assert firsts(driver.received("both")[0]) == [0, 1, 2, 3, 4]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 1.0, "a", None]), st.booleans())))
def test_routing_in_bulk_changes_neither_the_tasks_nor_the_order(script):
    class Scripted(Numbers):
        outputs = ["n", "key"]

        def next_tuple(self):
            for n, (is_tracked, key, names_stream) in enumerate(script):
                self.emit([n, key], n if is_tracked else None, "default" if names_stream else None)
            self.done()

    class OneByOne(Scripted):
        def emit(self, *args):
            super().emit(*args)

    def outcome(spout):
        source = spout.spec()
        sink = Sink.spec(inputs={source: Grouping.fields("key")}, par=3)
        (driver := TopologyDriver(topology(source=source, sink=sink))).run()
        return driver.received("sink"), driver.instances("source")[0].acked

    assert outcome(Scripted) == outcome(OneByOne)
