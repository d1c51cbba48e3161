import doctest

import pytest

import rainband.testing
from examples.word_count import WordCount
from rainband import Bolt, UsageError
from rainband.testing import TopologyDriver
from tests.parts import Sink, chain


@pytest.mark.parametrize("module", [rainband.testing.flows, rainband.testing.topologies])
def test_the_modules_example_runs(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed


def test_word_count_with_fed_lines():
    driver = TopologyDriver(WordCount, feed={"lines": [["a b a"], ["b a"]]})
    driver.run()
    assert driver.instances("report")[0].latest == {"a": 3, "b": 2}


def test_a_lost_ack_shows_that_delivery_is_at_least_once():
    driver = TopologyDriver(WordCount, feed={"lines": [["a"]]})
    driver.lose_acks(of="counts")
    driver.run()
    assert driver.emitted("counts") == [("a", 1), ("a", 2)]


def test_a_crash_loses_a_tasks_memory():
    driver = TopologyDriver(WordCount, feed={"lines": [["a"]]})
    driver.settle()
    driver.crash("counts")
    driver.feed("lines", [["a"]])
    driver.run()
    assert driver.emitted("counts") == [("a", 1), ("a", 1)]


def test_each_task_gets_its_own_copy_of_a_value():
    class Vandal(Bolt):
        def process(self, tup):
            tup.values.n.clear()

    value = [1, 2]
    driver = TopologyDriver(chain(0, Vandal), feed={"numbers": [[value]]})
    driver.run()
    assert value == [1, 2]
    assert driver.received("vandal") == [[([1, 2],)]]


def test_a_topology_that_never_drains_is_reported():
    class Mute(Sink):
        auto_ack = False

    with pytest.raises(UsageError, match="had not drained"):
        TopologyDriver(chain(1, Mute)).run(max_secs=100)


def test_unknown_names_are_refused():
    with pytest.raises(UsageError, match=r"use one of \['lines'\]"):
        TopologyDriver(WordCount, feed={"words": []})
    with pytest.raises(UsageError, match="no component 'word'"):
        TopologyDriver(WordCount).emitted("word")
