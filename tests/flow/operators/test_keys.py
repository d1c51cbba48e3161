from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from rainband import Flow
from rainband.connectors import read_values, write_list
from tests.flow.support import result_of

ROME = ZoneInfo("Europe/Rome")
CLOCKS_GO_BACK = 1_698_541_200
"""In Rome, the hours before and after this second both begin at 02:00."""


class Slot(NamedTuple):
    room: str
    start: datetime


def counts(keys, **options):
    return result_of(lambda stream: stream.key_by(lambda key: key).count(), keys, **options)


@pytest.mark.parametrize(("tasks", "batch_size"), [(1, 100), (7, 1)])
def test_times_are_one_key_only_if_they_are_one_instant(tasks, batch_size):
    seconds = [CLOCKS_GO_BACK + 3600 * hours for hours in (-2, -1, 0, 1)]
    keys = [datetime.fromtimestamp(second, zone) for zone in (ROME, UTC) for second in seconds]
    entries = counts(keys, tasks=tasks, batch_size=batch_size)
    assert [(key.timestamp(), key.hour, count) for key, count in entries] == [
        (second, hour, 2) for second, hour in zip(seconds, (1, 2, 2, 3), strict=True)
    ]
    assert entries[0].key.tzinfo is ROME


def test_a_repeated_hour_inside_a_named_tuple():
    seconds = [CLOCKS_GO_BACK - 3600, CLOCKS_GO_BACK]
    entries = counts([Slot("a", datetime.fromtimestamp(second, ROME)) for second in seconds])
    assert [entry.key.start.timestamp() for entry in entries] == seconds


def test_a_state_that_saved_a_repeated_hour_in_its_zone_resumes(tmp_path, monkeypatch):
    def run(records):
        flow, rows = Flow("hours"), []
        keyed = flow.read(read_values(range(records))).key_by(lambda _: hour)
        keyed.count().write(write_list(rows))
        flow.run(state=tmp_path)
        return [count for _, count in rows]

    hour = datetime.fromtimestamp(CLOCKS_GO_BACK, ROME)
    with monkeypatch.context() as format_1:
        format_1.setattr("rainband.flow.operators.stateless.normalized_key", lambda key: key)
        assert run(2) == [2]
    assert run(3) == [3]


def test_uuids_are_keys():
    one, two = UUID(int=1), UUID(int=2)
    entries = counts([two, one, str(one), (one, 1), two])
    assert entries == [(str(one), 1), ((one, 1), 1), (one, 1), (two, 2)]
