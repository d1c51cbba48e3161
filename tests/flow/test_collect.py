import time
from itertools import count

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rainband import Flow, UsageError
from rainband.connectors import read_live, read_values, write_list


def test_collect_gives_a_frame_with_its_types_and_writes_no_sink():
    df = pl.DataFrame({"n": range(50)}, {"n": pl.UInt8})
    written = []
    numbers = Flow("test").read(read_values(df))
    numbers.write(write_list(written))
    small = numbers.filter(pl.col("n") < 40).filter(lambda row: row["n"] % 2).key_by("n").distinct()
    assert_frame_equal(small.collect(), df[1:40:2])
    assert written == []


def test_records_become_columns():
    counts = Flow("test").read(read_values("aba")).key_by(str).count()
    assert counts.collect().to_dicts() == [{"key": "a", "value": 2}, {"key": "b", "value": 1}]
    with pytest.raises(UsageError, match="do not fit in one frame"):
        Flow("test").read(read_values([1, "a"])).collect()


def test_preview_stops_an_unbounded_source_which_cannot_be_collected():
    numbers = Flow("test").read(read_live(count())).select(pl.col("value") * 2)
    assert numbers.preview(3)["value"].to_list() == [0, 2, 4]
    with pytest.raises(UsageError, match="never ends"):
        numbers.collect()


def test_preview_gives_what_came_before_its_timeout():
    def one_and_then_nothing():
        yield 1
        time.sleep(3600)

    numbers = Flow("test").read(read_live(one_and_then_nothing()))
    assert numbers.preview(timeout=1)["value"].to_list() == [1]
