from contextlib import closing
from datetime import date
from functools import partial

import duckdb
import polars as pl
import pytest

from rainband import Flow, UsageError
from rainband.connectors import read_parquet, write_parquet
from tests.connectors.contract import SinkContract, SinkHarness
from tests.connectors.files.frames import write
from tests.connectors.files.test_parquet_sink import crashes
from tests.connectors.files.test_sinks import running

by_key = partial(write_parquet, partition_by="key")


class Partitions(SinkHarness):
    is_ordered = False

    def __init__(self, folder):
        self.folder = folder

    def sink(self):
        return write_parquet(self.folder, partition_by=["length", "last"])

    def row(self, name):
        return {"name": name, "length": len(name), "last": name[-1]}

    def names(self):
        files = self.folder.glob("length=*/last=*/*.parquet")
        return [name for file in files for name in pl.read_parquet(file.read_bytes())["name"]]


class TestPartitions(SinkContract):
    @pytest.fixture
    def harness(self, tmp_path):
        return Partitions(tmp_path / "lake" / "out")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def table(folder):
    rows = pl.read_parquet(folder / "**/*.parquet", hive_partitioning=True)
    return rows.select("key", "n").sort("n").rows()


def contents(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("as_frame", [False, True])
def test_any_text_is_read_back_and_stays_in_the_folder(out, as_frame):
    keys = [None, "", ".", "..", "../../up", "/root", "a\\b", "a=b", "%2F", "a b+c", "*?[", "é😀\n"]
    rows = [{"key": key, "n": n} for n, key in enumerate([*keys, "x" * 251, None])]
    with running(out, by_key) as run:
        write(run, pl.DataFrame(rows) if as_frame else rows)
        run.finish()
    expected = [tuple(row.values()) for row in rows]
    assert table(out) == expected
    assert pl.read_parquet(out).height == len(rows)
    assert duckdb.sql(f"SELECT key, n FROM '{out}/**/*.parquet' ORDER BY n").fetchall() == expected
    assert list(out.parent.iterdir()) == [out]
    assert {path.parent.parent for path in out.rglob("*.parquet")} == {out}


def test_frames_and_rows_share_partitions_and_keep_their_order(out):
    keys = {"day": date(2024, 5, 6), "is": True}
    with running(out, partial(write_parquet, partition_by=("day", "is"))) as run:
        write(run, [{**keys, "n": 0}], pl.select(**keys, n=pl.int_range(1, 50_000)))
        write(run, [{**keys, "n": 50_000}])
        run.finish()
    (file,) = out.rglob("*.parquet")
    assert file == out / "day=2024-05-06/is=true/data.parquet"
    assert pl.read_parquet(file).to_dict(as_series=False) == {"n": list(range(50_001))}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"key": "é" * 50, "n": 1}, "too long for a partition"),
        ({"n": 1}, "lacks the partition columns"),
        ({"key": 1}, "only partition columns"),
    ],
)
def test_a_row_with_no_possible_partition_fails_in_prepare(out, row, reason):
    assert by_key(out).prepare_dataframe(pl.DataFrame([row])) is None
    with pytest.raises(ValueError, match=reason):
        by_key(out).prepare(row)


def test_a_dead_letter_does_not_cost_the_rest_of_its_frame_their_types(out, tmp_path):
    df = pl.DataFrame({"key": ["a", "x" * 300], "n": [1, 2]}).cast({"n": pl.Int8})
    df.write_parquet(source := tmp_path / "in.parquet")
    flow = Flow("test")
    flow.read(read_parquet(source)).write(by_key(out))
    flow.run(dead_letters=tmp_path / "dead.jsonl")
    assert pl.read_parquet_schema(out / "key=a/data.parquet") == {"n": pl.Int8}
    assert (tmp_path / "dead.jsonl").read_text().count("\n") == 1


@pytest.mark.parametrize("names", [["a", "a"], [""], [1]])
def test_partition_columns_must_be_different_names(out, names):
    with pytest.raises(UsageError, match="names of different columns"):
        write_parquet(out, partition_by=names)


def test_too_many_partitions_stop_the_job_until_the_limit_is_raised(out):
    rows = [{"key": n, "n": n} for n in range(3)]
    with running(out, partial(by_key, max_partitions=2)) as run:
        run.write(rows[:2])
        run.open()
        for batch in rows[2:], pl.DataFrame(rows):
            with pytest.raises(UsageError, match="over 2 partitions: raise max_partitions="):
                write(run, batch)
        run.harness.make = lambda: by_key(out)
        run.open()
        run.write(rows[2:])
        run.finish()
    assert table(out) == [(0, 0), (1, 1), (2, 2)]


def test_widening_reaches_the_partitions_that_got_no_rows(out):
    with running(out, by_key, is_endless=True) as run:
        run.write([{"key": "a", "n": 1}])
        run.write([{"key": "b", "n": 1.5}])
    assert table(out) == [("a", 1.0), ("b", 1.5)]


def test_another_state_replaces_every_partition_but_no_other_programs_file(out):
    with running(out, partial(write_parquet, partition_by=["key", "m"])) as run:
        for key in "ab":
            run.write([{"key": key, "m": 1, "n": 1}])
            run.finish()
    (out / "key=theirs").mkdir()
    pl.DataFrame({"n": [3]}).write_parquet(out / "key=theirs/data.parquet")
    with running(out, by_key) as run:
        run.write([{"key": "c", "n": 2}])
        run.finish()
    assert table(out) == [("c", 2), ("theirs", 3)]
    assert {path.name for path in out.iterdir()} == {"key=c", "key=theirs"}


def test_an_empty_table_leaves_an_empty_folder(out):
    with running(out, by_key, replaces=True) as run:
        run.write([{"key": "a", "n": 1}])
        run.finish()
        run.finish()
    assert contents(out) == []


def test_a_crash_at_any_step_of_replacing_a_table_leaves_no_stale_partition(out, monkeypatch):
    with running(out, by_key, replaces=True) as run:
        run.write([{"key": "a", "n": 1}, {"key": "b", "n": 2}])
        run.finish()
        run.write([{"key": "b", "n": 3}, {"key": "c", "n": 4}])
        position = run.position

        def resume():
            run.position = position
            with closing(run):
                run.open()
                run.finish()

        for _ in crashes(out, monkeypatch, resume):
            resume()
            assert table(out) == [("b", 3), ("c", 4)]
            assert contents(out) == ["key=b", "key=b/data.parquet", "key=c", "key=c/data.parquet"]


def test_two_partitions_may_not_be_one_folder(out):
    with running(out, by_key) as run:
        (out / "key=a").mkdir()
        (out / "key=A").symlink_to("key=a")
        run.write([{"key": "a", "n": 1}, {"key": "A", "n": 2}])
        with pytest.raises(UsageError, match="are one folder"):
            run.finish()
