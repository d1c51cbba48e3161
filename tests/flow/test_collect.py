import time
from copy import copy
from itertools import count

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rainband import Flow, UsageError, agg
from rainband.connectors import read_csv, read_live, read_values, write_list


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
        Flow("test").read(read_values([1, "a"])).map(copy).collect()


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


def test_a_source_is_previewed_with_the_types_that_column_steps_see(tmp_path):
    (path := tmp_path / "prices.csv").write_text("item,price\ntea,9\npot,10\n")
    assert Flow("test").read(read_csv(path)).preview().dtypes == [pl.String, pl.Int64]


def test_an_empty_result_has_its_columns():
    numbers = Flow("test").read(read_values([1])).filter(pl.col("value") > 1)
    assert numbers.collect().schema == {"value": pl.Int64}


def test_late_rows_are_dead_letters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = Flow("test").read(read_values([50, 60, 1]), time=int, lateness=0)
    assert times.key_by().tumbling(10).agg(n=agg.count()).collect()["n"].sum() == 2
    assert "it is late" in (tmp_path / "test.dead-letters.jsonl").read_text()
