import pytest

from rainband.core.backoff import Backoff


def test_the_delay_doubles_from_the_first_failure_up_to_the_maximum():
    backoff = Backoff(initial_secs=0.25, max_secs=3)
    assert [backoff.delay_secs(failures) for failures in range(1, 7)] == [0.25, 0.5, 1, 2, 3, 3]


def test_the_maximum_also_limits_the_first_delay():
    assert Backoff(initial_secs=5, max_secs=1).delay_secs(1) == 1


@pytest.mark.parametrize("failures", [1025, 10**9])
def test_a_long_outage_does_not_overflow(failures):
    assert Backoff(initial_secs=0.05, max_secs=60).delay_secs(failures) == 60
