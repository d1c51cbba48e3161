"""State format 1 prepared and staged a Parquet output's rows as JSON lines."""

from contextlib import closing
from datetime import UTC, date, datetime

import polars as pl
import pytest

from rainband.connectors import Parcel, Writing, write_parquet

# These three values are as format 1 stored them. Never change them.
STAGED = b'{"n":1,"at":"2024-05-06T12:00:00Z","in":{"on":"2024-05-06"},"id":1768000000000000001}\n'
OFFSET = (
    0,
    True,
    (86, bytes.fromhex("05f350c4a6bcd752"), bytes.fromhex("9e75255285a3d004")),
    0,
    {"at": "instant"},
)
PRE_COMMITTED = (b'{"n":2,"day":"2024-05-07","id":1.5}', {"day": "date"})

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)


@pytest.mark.parametrize("appended", [0, 10, 100], ids=["not", "partly", "wholly"])
def test_staged_and_pre_committed_rows_come_out_before_new_ones(tmp_path, appended):
    """The run may have been killed while it appended the pre-committed row."""
    path = tmp_path / "out.parquet"
    (tmp_path / ".out.parquet.state.0").write_bytes(STAGED + (PRE_COMMITTED[0] + b"\n")[:appended])
    with closing(write_parquet(path)) as sink:
        sink.open(Writing("state", [(str(path), *OFFSET)], is_lasting=True))
        sink.write(Parcel([PRE_COMMITTED], 1))
        row = sink.prepare({"n": 3, "at": NOON, "in": {"on": date(2024, 5, 8)}})
        sink.finish(sink.write(Parcel([row, *sink.prepare_dataframe(pl.select(n=4))], 2)))
    assert pl.read_parquet(path).rows() == [
        (1, NOON, {"on": "2024-05-06"}, "1768000000000000001", None),
        (2, None, None, "1.5", date(2024, 5, 7)),
        (3, NOON, {"on": "2024-05-08"}, None, None),
        (4, None, None, None, None),
    ]
    assert list(tmp_path.iterdir()) == [path]
