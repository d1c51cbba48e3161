import pytest

from tests.flow.support import in_seconds, result_of


@pytest.mark.parametrize("lateness", [None, 9000])
def test_one_key_may_have_thousands_of_sessions_in_any_order(lateness):
    def build(times):
        return times.key_by(lambda _: "k").sessions(2, time=int, lateness=lateness).count()

    # The times that are multiples of three begin sessions, and then the others join most of those.
    starts = [n * 7919 % 2400 * 3 for n in range(2400)]
    bridges = [start + step for step in (2, 1) for start in starts if start % 2400 != 2397]
    rows = result_of(build, starts + bridges, batch_size=700)
    assert in_seconds(rows) == [("k", start, start + 2399, 2398) for start in (0, 2400, 4800)]
