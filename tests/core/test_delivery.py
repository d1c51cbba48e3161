import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import Bolt, ComponentError, Grouping, ReliableSpout
from rainband.testing import TopologyDriver
from tests.parts import Numbers, Relay, Sink, chain, firsts, topology


class Picky(Bolt):
    outputs = ["n"]
    bad = {13}

    def process(self, tup):
        if tup.values.n in self.bad:
            raise ValueError(f"cannot take {tup.values.n}")
        self.emit(tup.values)


class Holder(Bolt):
    auto_ack = False

    def initialize(self, storm_conf, context):
        self.held = []

    def process(self, tup):
        self.held.append(tup)


def started(sample):
    driver = TopologyDriver(sample)
    driver.settle()
    return driver, driver.instances("numbers")[0]


def test_every_tuple_is_acked_once():
    driver, spout = started(chain(2500, Relay, Sink))
    assert spout.acked == list(range(2500))
    assert firsts(driver.received("sink")[0]) == list(range(2500))


def test_a_bad_tuple_is_retried_alone_and_then_becomes_a_dead_letter():
    driver, spout = started(chain(100, Relay, Picky))
    driver.run()
    (dead_letter,) = driver.dead_letters
    assert (dead_letter.component, dead_letter.values) == ("picky", {"n": 13})
    assert dead_letter.error == "ValueError: cannot take 13"
    assert 'raise ValueError(f"cannot take' in dead_letter.traceback
    assert "bolt_task" not in dead_letter.traceback
    assert [(origin.spout, origin.id) for origin in dead_letter.origins] == [("numbers", 13)]
    assert spout.failed == [13] * Numbers.max_fails
    assert sorted(spout.acked) == list(range(100))
    assert set(firsts(driver.emitted("picky"))) == set(range(100)) - {13}


def test_a_tuple_without_an_id_is_not_retried():
    class Untracked(Numbers):
        def emit(self, tup, tup_id):
            super().emit(tup)

    driver, _ = started(chain(20, Picky, spout=Untracked))
    assert [dead_letter.values for dead_letter in driver.dead_letters] == [{"n": 13}]
    assert firsts(driver.received("picky")[0]) == list(range(20))


def test_timeouts_replay_for_ever_and_make_no_dead_letter():
    driver = TopologyDriver(chain(1, Sink))
    driver.lose_frames(to="sink", count=10)
    driver.advance(29)
    (spout,) = driver.instances("numbers")
    assert spout.failed == []
    driver.run()
    assert (spout.failed, spout.acked, driver.dead_letters) == ([0] * 10, [0], [])
    assert driver.now > 10 * 30 + 30, "replays back off"


def test_a_tree_is_complete_only_when_its_last_tuple_is_acked():
    class Twice(Relay):
        def process(self, tup):
            self.emit(tup.values)
            self.emit(tup.values)

    class Slow(Holder):
        config = {"topology.tick.tuple.freq.secs": 1}

        def process_tick(self, tup):
            oldest = self.held.pop(0)
            self.ack(oldest)
            self.ack(oldest)

    driver, spout = started(chain(1, Twice, Slow))
    driver.advance(1)
    assert spout.acked == []
    driver.advance(1)
    assert spout.acked == [0]


def test_unanchored_tuples_leave_the_tree():
    class Loose(Relay):
        auto_anchor = False

    _, spout = started(chain(3, Loose, Holder))
    assert spout.acked == [0, 1, 2]


def test_a_tuple_with_two_anchors_replays_both():
    class Join(Bolt):
        outputs = ["n"]
        auto_ack = False
        waiting = None

        def process(self, tup):
            if self.waiting is None:
                self.waiting = tup
                return
            pair, self.waiting = [self.waiting, tup], None
            self.emit([0], anchors=pair)
            for each in pair:
                self.ack(each)

    left, right = Numbers.spec(args=[1]), Numbers.spec(args=[1])
    join = Join.spec(inputs=[left, right])
    driver = TopologyDriver(
        topology(left=left, right=right, join=join, sink=Sink.spec(inputs=[join]))
    )
    driver.fail_frames(to="sink")
    driver.run()
    for name in ("left", "right"):
        (spout,) = driver.instances(name)
        assert (spout.failed, spout.acked) == ([0], [0])
    assert driver.now < 1, "a failure does not wait for the timeout"


def test_manual_fail_ends_in_the_dead_letters():
    class Refuser(Bolt):
        def process(self, tup):
            self.fail(tup)

    driver, _ = started(chain(1, Refuser))
    driver.run()
    (dead_letter,) = driver.dead_letters
    assert "self.fail(tup)" in dead_letter.traceback


def test_pending_tuples_are_capped():
    driver, _ = started(chain(1000, Holder, config={"topology.max.spout.pending": 40}))
    assert len(driver.received("holder")[0]) == 40


def test_a_spout_may_drop_what_failed():
    class Forgetful(Numbers):
        def fail(self, tup_id):
            self.failed.append(tup_id)

    driver, spout = started(chain(20, Picky, spout=Forgetful))
    driver.run()
    assert spout.failed == [13]
    assert 13 not in spout.acked


def test_a_spout_that_replays_by_hand_still_runs_out_of_retries():
    class Insistent(Numbers):
        def fail(self, tup_id):
            self.emit([tup_id], tup_id=tup_id)

    driver, _ = started(chain(20, Picky, spout=Insistent))
    driver.run()
    assert [dead_letter.values for dead_letter in driver.dead_letters] == [{"n": 13}]


@pytest.mark.parametrize(("count", "first_bad"), [(5000, 50), (1000, 50), (1000, 500), (150, 50)])
def test_an_outage_stops_the_job_instead_of_discarding_the_stream(count, first_bad):
    class Down(Picky):
        bad = range(first_bad, 10**9)

    driver = TopologyDriver(chain(count, Down))
    with pytest.raises(ComponentError, match="failures in a row"):
        driver.run()
    assert driver.dead_letters == []


def test_a_bad_tuple_after_an_outage_has_ended_does_not_stop_the_job():
    tried = set()

    class DownAtFirst(Picky):
        def process(self, tup):
            if tup.values.n not in tried:
                tried.add(tup.values.n)
                raise OSError("down")
            super().process(tup)

    driver = TopologyDriver(chain(1000, DownAtFirst))
    driver.run()
    assert [dead_letter.values for dead_letter in driver.dead_letters] == [{"n": 13}]


def test_scattered_bad_tuples_do_not_stop_the_job():
    class Tenth(Picky):
        bad = range(0, 3000, 10)

    driver = TopologyDriver(chain(3000, Tenth))
    driver.run()
    assert sorted(dead_letter.values["n"] for dead_letter in driver.dead_letters) == list(Tenth.bad)


def test_reliable_spout_needs_ids():
    class Careless(ReliableSpout):
        outputs = ["n"]

        def next_tuple(self):
            self.emit([1])

    with pytest.raises(ComponentError, match="needs an id"):
        TopologyDriver(topology(numbers=Careless.spec())).run()


@given(
    count=st.integers(1, 200),
    frame_size=st.integers(1, 50),
    faults=st.lists(
        st.tuples(st.sampled_from(["lose", "ack", "crash"]), st.sampled_from(["relay", "sink"])),
        max_size=8,
    ),
)
def test_nothing_is_lost_whatever_goes_wrong(count, frame_size, faults):
    numbers = Numbers.spec(args=[count])
    relay = Relay.spec(inputs=[numbers], par=3)
    sink = Sink.spec(inputs={relay: Grouping.fields("n")}, par=2)
    sample = topology({"rainband.frame.size": frame_size}, numbers=numbers, relay=relay, sink=sink)
    driver = TopologyDriver(sample)
    for fault, bolt in faults:
        if fault == "lose":
            driver.lose_frames(to=bolt)
        elif fault == "ack":
            driver.lose_acks(of=bolt)
        else:
            driver.crash(bolt)
        driver.step()
    driver.run()
    assert {row[0] for rows in driver.received("sink") for row in rows} == set(range(count))
    assert sorted(driver.instances("numbers")[0].acked) == list(range(count))
    assert driver.dead_letters == []


def test_a_late_ack_cancels_the_replay():
    class Tardy(Holder):
        config = {"topology.tick.tuple.freq.secs": 45}

        def process_tick(self, tup):
            self.ack(self.held[0])

    driver, spout = started(chain(1, Tardy))
    driver.run()
    assert (spout.failed, spout.acked) == ([0], [0])
    assert driver.now < 46


def test_a_frame_that_keeps_timing_out_is_split():
    class Sizes(Bolt):
        outputs = ["size"]

        def process_frame(self, tups):
            self.emit([len(tups)])

    driver = TopologyDriver(chain(8, Sizes))
    driver.lose_acks(of="sizes", count=3)
    driver.run()
    assert firsts(driver.emitted("sizes")) == [8, 8, 8, 4, 4]


def test_a_key_that_cannot_be_grouped_fails_only_its_own_tuple():
    class Wrap(Relay):
        def process(self, tup):
            self.emit([[] if tup.values.n == 3 else str(tup.values.n)])

    numbers = Numbers.spec(args=[9])
    wrap = Wrap.spec(inputs=[numbers])
    sink = Sink.spec(inputs={wrap: Grouping.fields("n")}, par=2)
    driver, _ = started(topology(numbers=numbers, wrap=wrap, sink=sink))
    driver.run()
    (dead_letter,) = driver.dead_letters
    assert dead_letter.values == {"n": 3}
    assert "cannot group by a list" in dead_letter.error


@given(st.lists(st.sampled_from(["a", "é", "\ud83d", 1, 1.0, None, ("a", 1)]), max_size=30))
def test_a_bolts_tuples_are_routed_as_a_spouts_are(keys):
    numbers = Numbers.spec()
    relay = Relay.spec(inputs=[numbers])
    near, far = (Sink.spec(inputs={each: Grouping.fields("n")}, par=3) for each in (numbers, relay))
    sample = topology(numbers=numbers, relay=relay, near=near, far=far)
    driver = TopologyDriver(sample, feed={"numbers": [[key] for key in keys]})
    driver.run()
    assert driver.received("near") == driver.received("far")
