import logging
from collections import Counter

import pytest

from rainband import ComponentError
from tests.flow.simulation import UnfencedStore, simulate

SEEDS = range(200)


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.ERROR, "rainband")


def test_no_fault_changes_the_output():
    faults = sum(map(simulate, SEEDS), Counter())
    steps = ("state", "out", "commit", "publish", "sink")
    fates = ("death before", "death after", "stale", "repeated")
    mishaps = ("lost", "delayed", "repeated")
    assert faults.keys() >= {f"{fate} {step}" for fate in fates for step in steps}
    assert faults.keys() >= {f"{mishap} {what}" for mishap in mishaps for what in ("frame", "ack")}


def test_without_fencing_stale_writers_do_change_it():
    def survives(seed):
        try:
            simulate(seed, UnfencedStore)
        except AssertionError:
            return False
        except ComponentError as error:  # The sink's own check may be the first to notice.
            return not isinstance(error.__cause__, AssertionError)
        return True

    assert not all(map(survives, SEEDS))
