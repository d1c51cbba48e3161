"""Automatic acks are made in bulk, but must act as if each came when `process` returned."""

from hypothesis import given
from hypothesis import strategies as st

from rainband import Bolt
from rainband.testing import TopologyDriver
from tests.parts import Numbers, chain


class Untracked(Numbers):
    """Nothing replays its tuples, so each failure is one dead letter."""

    def emit(self, tup, tup_id):
        super().emit(tup)


def dead_numbers(count, bolt, config=None):
    driver = TopologyDriver(chain(count, bolt, spout=Untracked, config=config))
    driver.run()
    return [dead_letter.values["n"] for dead_letter in driver.dead_letters]


@given(st.lists(st.sampled_from(["return", "ack", "fail", "raise", "fail earlier"]), max_size=40))
def test_only_the_first_outcome_of_a_tuple_counts(script):
    class Scripted(Bolt):
        earlier = None

        def process(self, tup):
            earlier, self.earlier = self.earlier, tup
            match script[tup.values.n]:
                case "ack":
                    self.ack(tup)
                    self.fail(tup)
                case "fail":
                    self.fail(tup)
                case "raise":
                    raise ValueError
                case "fail earlier" if earlier:
                    self.fail(earlier)

    failing = [n for n, step in enumerate(script) if step in ("fail", "raise")]
    assert dead_numbers(len(script), Scripted) == failing


def test_a_success_within_a_frame_ends_a_run_of_failures():
    class Fussy(Bolt):
        def process(self, tup):
            if tup.values.n % 4 == 1:
                self.fail(tup)
            elif tup.values.n % 4 == 3:
                raise ValueError

    assert dead_numbers(12, Fussy, {"rainband.max.failures.in.a.row": 2}) == [1, 3, 5, 7, 9, 11]


def test_a_tuple_that_raised_is_not_acked_with_its_neighbours():
    class Silent(Bolt):
        auto_fail = False
        has_raised = False

        def process(self, tup):
            if tup.values.n == 1 and not self.has_raised:
                self.has_raised = True
                raise ValueError

    driver = TopologyDriver(chain(3, Silent))
    driver.run()
    (spout,) = driver.instances("numbers")
    assert (spout.failed, spout.acked) == ([0, 1, 2], [0, 1, 2])
