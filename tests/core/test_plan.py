import pytest

from rainband import BatchingBolt, Bolt, Grouping, Job, Spout, Stream, Topology, TopologyError
from rainband.testing import TopologyDriver
from tests.parts import Numbers, Relay, Sink, chain, topology

numbers = Numbers.spec()


def variant(base, **attributes):
    return type(base.__name__, (base,), attributes)


def generator(self, tup):
    yield tup


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (Sink, r"write part = Sink.spec"),
        ((Sink.spec(inputs=[numbers]),), "remove the comma"),
        (Sink.spec(), "Bolt 'part' has no inputs"),
        (Sink.spec([numbers]), r"inputs=\[...\]"),
        (Sink.spec(inputs=["numbers"]), "inputs that are not specs"),
        (Sink.spec(inputs=[Numbers.spec()]), "not in the topology"),
        (Sink.spec(inputs=[numbers, numbers]), "twice"),
        (Sink.spec(inputs=[numbers["odd"]]), r"select one of \['default'\]"),
        (Sink.spec(inputs={numbers: Grouping.fields("m")}), r"'part' groups by 'm'.*\['n'\]"),
        (Sink.spec(inputs={numbers: "shuffle"}), "use a Grouping"),
        (Sink.spec(inputs={numbers: Grouping.DIRECT}), "direct=True"),
        (Sink.spec(inputs=[numbers], par=0), "par=0"),
        (Sink.spec(inputs=[numbers], par=10**9), "from 1 to 1,000"),
        (Sink.spec(inputs=[numbers], par="sinks"), "sinks=None"),
        (Sink.spec(inputs=[numbers], name="numbers"), "declared twice"),
        (Sink.spec(inputs=[numbers], name="__x"), "Storm reserves"),
        (Sink.spec(inputs=[numbers], config={"db": object()}), "only JSON"),
        (Sink.spec(inputs=[numbers], config={"rainband.frame": 1}), "unknown key"),
        (Sink.spec(inputs=[numbers], config={"rainband.frame.size": 0}), "above zero"),
        (Numbers.spec(inputs=[numbers]), "Spout 'part' has inputs"),
        (Bolt.spec(inputs=[numbers]), r"define process\(\)"),
        (BatchingBolt.spec(inputs=[numbers]), r"define process_batch\(\)"),
        (Spout.spec(), r"define next_tuple\(\)"),
        (variant(Sink, process=generator).spec(inputs=[numbers]), "yield or async"),
        (variant(Numbers, outputs=[]).spec(), "no outputs"),
        (variant(Numbers, outputs="n").spec(), "list of field names"),
        (variant(Numbers, outputs=["n", "n"]).spec(), "distinct names"),
        (variant(Numbers, outputs=["n", Stream(["m"])]).spec(), "'default' twice"),
        (
            variant(BatchingBolt, process_batch=print, ticks_between_batches=30).spec(
                inputs=[numbers]
            ),
            "would time out",
        ),
    ],
)
def test_a_wrong_component_is_refused_with_its_fix(spec, message):
    with pytest.raises(TopologyError, match=message):
        Job(topology(numbers=numbers, part=spec))


def test_a_chain_of_bolts_never_uses_up_the_stack():
    relays = [type(f"Relay{n}", (Relay,), {}) for n in range(100)]
    config = {"rainband.frame.size": 1}  # So each emit sends, which takes the most calls.
    assert Job(chain(2, *relays, config=config)).run().counts["relay99"].received == 2
    with pytest.raises(TopologyError, match="100 bolts in a row"):
        Job(chain(2, *relays, Sink))


def test_a_topology_needs_a_spout():
    with pytest.raises(TopologyError, match="has no spout"):
        Job(topology())


class Line(Topology):
    source = Numbers.spec(args=[1])
    relay = Relay.spec(inputs=[source])
    last = Relay.spec(inputs=[relay])


def test_a_subclass_replaces_a_component_by_name():
    class Longer(Line):
        source = Numbers.spec(args=[2])

    driver = TopologyDriver(Longer)
    driver.run()
    assert driver.emitted("last") == [(0,), (1,)]


def test_a_loop_is_refused():
    class Loop(Line):
        relay = Relay.spec(inputs=[Line.source, Line.last])

    with pytest.raises(TopologyError, match="form a loop"):
        Job(Loop)
