import pytest

from rainband import BatchingBolt, Bolt, ComponentError, Spout
from rainband.testing import TopologyDriver
from tests.parts import Numbers, Relay, Sink, chain, firsts, topology

TICKS = "topology.tick.tuple.freq.secs"


class Sums(BatchingBolt):
    outputs = ["parity", "total"]
    ticks_between_batches = 2

    def group_key(self, tup):
        return tup.values.n % 2

    def process_batch(self, key, tups):
        self.emit([key, sum(tup.values.n for tup in tups)])


def test_ticks_follow_the_clock():
    class Ticker(Sink):
        config = {TICKS: 5}
        ticks = 0

        def process_tick(self, tup):
            self.ticks += self.is_tick(tup)

    driver = TopologyDriver(chain(0, Ticker))
    driver.advance(16)
    assert driver.instances("ticker")[0].ticks == 3


def test_batches_wait_for_their_ticks():
    driver = TopologyDriver(chain(0, Sums), feed={"numbers": [[n] for n in range(6)]})
    driver.advance(1.5)
    assert driver.emitted("sums") == []
    driver.advance(1)
    assert driver.emitted("sums") == [(0, 6), (1, 9)]


def test_the_last_batch_does_not_wait():
    driver = TopologyDriver(chain(6, Sums))
    driver.run()
    assert (driver.emitted("sums"), driver.now) == ([(0, 6), (1, 9)], 0)


def test_a_bad_tuple_does_not_take_its_batch_to_the_dead_letters():
    class Inverses(BatchingBolt):
        outputs = ["n"]

        def process_batch(self, key, tups):
            for n in [tup.values.n for tup in tups if 1 / (tup.values.n - 7)]:
                self.emit([n])

    driver = TopologyDriver(chain(40, Inverses))
    driver.run()
    assert [dead_letter.values for dead_letter in driver.dead_letters] == [{"n": 7}]
    assert set(firsts(driver.emitted("inverses"))) == set(range(40)) - {7}


def test_a_bolt_may_take_whole_frames():
    class Sizes(Bolt):
        outputs = ["size"]

        def process_frame(self, tups):
            self.emit([len(tups)])

    driver = TopologyDriver(chain(9000, Sizes))
    driver.run()
    sizes = firsts(driver.emitted("sizes"))
    assert (sum(sizes), max(sizes)) == (9000, 600)


def test_a_bolt_may_take_bare_rows():
    class Totals(Bolt):
        outputs = ["total"]

        def process_rows(self, rows):
            assert set(map(type, rows)) == {tuple}
            self.emit([sum(n * n // n for (n,) in rows)])

    driver = TopologyDriver(chain(50, Totals))
    driver.run()
    assert sum(total for (total,) in driver.emitted("totals")) == sum(range(50))
    assert [dead_letter.values for dead_letter in driver.dead_letters] == [{"n": 0}]


def test_deactivate_pauses_spouts():
    class Recording(Numbers):
        calls = ()

        def activate(self):
            self.calls += ("on",)

        def deactivate(self):
            self.calls += ("off",)

    driver = TopologyDriver(chain(500, Sink, spout=Recording))
    driver.step()
    driver.deactivate()
    before = len(driver.emitted("numbers"))
    driver.advance(60)
    assert 0 < before == len(driver.emitted("numbers")) < 500
    driver.activate()
    assert len(driver.emitted("numbers")) == 500
    assert driver.instances("numbers")[0].calls == ("on", "off", "on")


def test_bolts_finish_upstream_first_and_are_then_closed():
    events = []

    class Total(Relay):
        def finish(self):
            self.emit([99])

    class Last(Bolt):
        def process(self, tup):
            events.append(tup.values.n)

        def finish(self):
            events.append("finish")

        def close(self):
            events.append("close")

    TopologyDriver(chain(2, Total, Last)).run()
    assert events == [0, 1, 99, "finish", "close"]


def test_a_task_knows_its_place_and_settings():
    numbers = Numbers.spec()
    sink = Sink.spec(name="drain", inputs=[numbers], par=2, config={"colour": "blue"})
    driver = TopologyDriver(topology({"colour": "red", "size": 3}, numbers=numbers, sink=sink))
    first, second = driver.instances("drain")
    assert (first.storm_conf["colour"], first.storm_conf["size"]) == ("blue", 3)
    assert first.tasks_of("drain") == [first.task_id, second.task_id]
    assert second.context["componentid"] == "drain"
    assert first.context["task->component"] is second.context["task->component"]
    assert first.context["source->stream->fields"] == {"numbers": {"default": ["n"]}}


def test_a_setting_can_hold_the_number_of_tasks():
    numbers = Numbers.spec()
    wide = topology({"sinks": 2}, numbers=numbers, sink=Sink.spec(inputs=[numbers], par="sinks"))
    assert len(TopologyDriver(wide).instances("sink")) == 2
    assert len(TopologyDriver(wide, config={"sinks": 5}).instances("sink")) == 5


def test_an_error_shows_the_component_the_tuple_and_the_line():
    class Divide(Bolt):
        exit_on_exception = True

        def process(self, tup):
            return 1 / (tup.values.n - 2)

    with pytest.raises(ComponentError) as caught:
        TopologyDriver(chain(5, Relay, Divide)).run()
    message = str(caught.value)
    assert "Bolt 'divide' raised ZeroDivisionError" in message
    assert "on the tuple (2) from 'relay'" in message
    assert "return 1 / (tup.values.n - 2)" in message
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (lambda spout: spout.emit("ab"), "takes a list of values, not a str"),
        (lambda spout: spout.emit([1, 2]), r"2 values for the fields \['n'\]"),
        (lambda spout: spout.emit([1], stream="other"), "not among the component's outputs"),
        (lambda spout: spout.emit([1], direct_task=1), "direct=True"),
        (lambda spout: spout.emit([lambda: 0]), "cannot be pickled"),
    ],
)
def test_a_wrong_emit_is_explained(emit, message):
    wrong = type("Wrong", (Spout,), {"outputs": ["n"], "next_tuple": emit})
    with pytest.raises(ComponentError, match=message):
        TopologyDriver(topology(wrong=wrong.spec())).run()
