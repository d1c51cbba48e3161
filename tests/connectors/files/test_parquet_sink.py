"""The types that a Parquet output keeps, and the one schema that all its files share."""

import os
import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rainband import UsageError
from tests.connectors.files.frames import dataframes, parcel_of, write
from tests.connectors.files.test_sinks import running

LONG_ID = 1_768_000_000_000_000_001
NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)


class CrashError(BaseException):
    pass


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def table(path):
    """Read all the files. Polars refuses them unless they have one schema."""
    files = sorted(path.parent.glob("out*.parquet"), key=lambda file: file.stem)
    return pl.concat([pl.read_parquet(file.read_bytes()) for file in files])


def written(*batches, is_endless=False):
    """Write each batch in a parcel of its own."""
    with tempfile.TemporaryDirectory() as folder:
        with running(path := Path(folder) / "out.parquet", is_endless=is_endless) as run:
            for batch in batches:
                write(run, batch)
            run.finish()
        return table(path)


@given(dataframes())
def test_a_frame_is_written_as_it_is(df):
    result = written(df)
    assert (result.schema, repr(result.rows())) == (df.schema, repr(df.rows()))


@given(st.booleans(), st.booleans(), st.lists(dataframes(), min_size=1, max_size=3))
def test_any_batches_make_one_readable_table(as_rows, is_endless, frames):
    batches = [df.to_dicts() if as_rows else df for df in frames]
    result = written(*batches, is_endless=is_endless)
    assert result.height == sum(map(len, frames))
    for column in result:
        values = sum(df.get_column(column.name, default=pl.Series()).count() for df in frames)
        assert column.count() == values


def test_large_and_small_frames_make_a_file_that_other_programs_read(out):
    number = pl.int_range(200_000)
    df = pl.select(
        n=number.cast(pl.Int32),
        at=(number + LONG_ID).cast(pl.Datetime("ns", "Europe/Berlin")),
        price=number.cast(pl.Decimal(12, 2)),
        kind=(number % 3).cast(pl.String).cast(pl.Categorical),
        nested=pl.struct(words=pl.concat_list(number.cast(pl.String)), odd=number % 2 == 1),
        nulls=pl.lit(None, pl.Int64),
    )
    with running(out) as run:
        write(run, df[:40_000], df[40_000:40_001])
        write(run, df[40_001:50_000], df[50_000:90_000], df[90_000:])
        run.finish()
    assert_frame_equal(pl.read_parquet(out), df)
    assert_frame_equal(pl.from_arrow(pq.read_table(out)), df)
    assert_frame_equal(pl.scan_parquet(out).filter(n=60_000).collect(), df[60_000])
    query = f"SELECT count(*), max(price), max(nested.words[1]) FROM '{out}' WHERE n >= 45000"
    assert duckdb.sql(query).fetchall() == [(155_000, Decimal(199_999), "99999")]


def test_a_large_frame_is_widened_by_a_later_row():
    result = written(pl.select(n=pl.int_range(40_000)), [{"n": 0.5, "new": "a"}])
    assert (result.row(39_999), result.row(-1)) == ((39_999.0, None), (0.5, "a"))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (Decimal("-1379.40"), pl.Decimal(38, 2)),
        (b"\0\xff", pl.Binary),
        (timedelta(-1, 2, 3), pl.Duration("us")),
        (float("nan"), pl.Float64),
        (2**64 - 1, pl.UInt64),
        (time(1, 2, 3, 4), pl.Time),
        (
            datetime(2023, 10, 29, 2, fold=1, tzinfo=ZoneInfo("Europe/Rome")),
            pl.Datetime("us", "Europe/Rome"),
        ),
        ({"on": [date(2024, 5, 6), None]}, pl.Struct({"on": pl.List(pl.Date)})),
        ([{"at": NOON}, None], pl.List(pl.Struct({"at": pl.Datetime("us", "UTC")}))),
    ],
)
def test_python_values_keep_their_types(value, dtype):
    column = written([{"x": None}], [{"x": value}, {}])["x"]
    assert column.dtype == dtype
    assert repr(column.to_list()) == repr(pl.Series([None, value, None], dtype=dtype).to_list())


@pytest.mark.parametrize("is_endless", [False, True], ids=["one file", "parts"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([LONG_ID, 1.768e18], [str(LONG_ID), "1.768e+18"]),
        ([0.5, LONG_ID], ["0.5", str(LONG_ID)]),
        ([[LONG_ID], [0.5]], [[str(LONG_ID)], ["0.5"]]),
        ([1, 2**63], [1, 2**63]),
        ([-1, 2**63], ["-1", str(2**63)]),
        ([1, Decimal("0.25")], [Decimal("1.00"), Decimal("0.25")]),
        ([Decimal(10**37), Decimal("0.25")], [str(10**37), "0.25"]),
        ([Decimal("1.10"), Decimal("NaN")], ["1.10", "NaN"]),
        ([timedelta(1), timedelta.max], ["P1D", "P999999999DT86399.999999S"]),
        (
            [NOON, b"a", True, UUID(int=0)],
            ["2024-05-06T12:00:00Z", "YQ==", "true", str(UUID(int=0))],
        ),
        ([NOON, NOON.replace(tzinfo=None)], ["2024-05-06T12:00:00Z", "2024-05-06T12:00:00"]),
        ([{"a": 1, "b": 1}, {"b": "x"}], [{"a": 1, "b": "1"}, {"a": None, "b": "x"}]),
        ([{"at": NOON}, 1], ['{"at":"2024-05-06T12:00:00Z"}', "1"]),
        ([{}, None], ["{}", None]),
    ],
)
def test_types_widen_or_become_text_wherever_batches_end(values, expected, is_endless):
    rows = [{"x": value} for value in values]
    for batches in ([rows], [[row] for row in rows]):
        assert repr(written(*batches, is_endless=is_endless)["x"].to_list()) == repr(expected)


def test_the_values_of_a_map_widen():
    frames = [
        pl.DataFrame({"m": [{"a": [value]}]}, {"m": pl.Map(pl.String, pl.List(dtype))})
        for value, dtype in [(None, pl.Null), (1, pl.Int8), (0.5, pl.Float64)]
    ]
    assert written(*frames)["m"].to_list() == [{"a": [None]}, {"a": [1.0]}, {"a": [0.5]}]


def test_an_empty_dict_takes_the_fields_of_later_ones():
    assert written([{"x": {}}], [{"x": {"a": 1}}])["x"].to_list() == [{"a": None}, {"a": 1}]


def test_times_in_different_zones_are_stored_in_utc():
    zones = ZoneInfo("Asia/Tokyo"), timezone(timedelta(hours=1)), ZoneInfo("Europe/Rome")
    column = written([{"at": NOON.astimezone(zone)} for zone in zones])["at"]
    assert (column.dtype, column.to_list()) == (pl.Datetime("us", "UTC"), [NOON] * 3)


def test_a_time_that_nanoseconds_cannot_hold_becomes_text():
    exact = pl.select(at=pl.lit(1).cast(pl.Datetime("ns", "UTC")))
    assert written(exact, [{"at": NOON.replace(year=9000)}])["at"].to_list() == [
        "1970-01-01T00:00:00.000000001Z",
        "9000-05-06T12:00:00Z",
    ]


def test_deep_values_end_in_text():
    value = 1
    for _ in range(150):
        value = [value]
    assert str(written([{"x": value}])["x"].to_list()[0]).replace("'", "") == str(value)


def test_a_later_run_widens_the_earlier_files(out):
    with running(out) as run:
        for rows in [], [{"c": None, "x": 1}], [{"c": "a", "x": 1.5, "new": True}]:
            run.open()
            if rows:
                run.write(rows)
            run.finish()
    expected = [(None, 1.0, None), ("a", 1.5, True)]
    pattern = out.with_stem("out*")
    assert pl.read_parquet(pattern).rows() == expected
    assert duckdb.sql(f"FROM '{pattern}' ORDER BY x").fetchall() == expected


def test_a_narrower_part_leaves_the_earlier_files_alone(out):
    with running(out, is_endless=True) as run:
        run.write([{"x": 1.5, "c": "a"}])
        before = (first := next(out.parent.glob("out*"))).stat()
        run.write([{"x": 1}])
        run.open()
        run.write([{"c": None}])
    assert table(out).rows() == [(1.5, "a"), (1.0, None), (None, None)]
    assert first.stat().st_ino == before.st_ino


def test_the_parts_of_another_state_are_widened_but_no_other_programs_file(out):
    pl.DataFrame({"x": [0]}).write_parquet(out)
    foreign = out.read_bytes()
    for value in 1, 2.5:
        with running(out, is_endless=True) as run:
            run.write([{"x": value}])
    assert out.read_bytes() == foreign
    assert sorted(pl.read_parquet(out.with_stem("out.part*"))["x"]) == [1.0, 2.5]


def crashes(folder, monkeypatch, act):
    """Call `act` again and again from the same files, with a crash at each later step.

    After each crash this yields, with the files as a process that was killed would leave them.
    """
    start, killed = folder.with_name("start"), folder.with_name("killed")
    shutil.copytree(folder, start)

    def dying(step):
        def call(*args, **options):
            if next(steps) == fatal_step:
                shutil.copytree(folder, killed)
                raise CrashError
            return step(*args, **options)

        return call

    for fatal_step in count():
        steps = count()
        with monkeypatch.context() as patch, suppress(CrashError):
            for name in ("fsync", "replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            act()
            assert fatal_step > 5
            return
        shutil.rmtree(folder)
        killed.rename(folder)
        yield
        shutil.rmtree(folder)
        shutil.copytree(start, folder)


def test_a_crash_at_any_step_of_widening_loses_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "files").mkdir()
    with running(out := folder / "out.parquet", is_endless=True) as run:
        run.write([{"x": 1}])
        run.write([{"x": LONG_ID}])
        position, parcel = run.position, parcel_of(run, [{"x": 0.5, "c": "a"}])

        def resume():
            run.position = position
            run.open().write(parcel)

        for _ in crashes(folder, monkeypatch, resume):
            resume()
            run.close()
            assert table(out).rows() == [("1", None), (str(LONG_ID), None), ("0.5", "a")]
            assert not list(folder.glob("*.tmp"))


def test_a_process_that_hung_while_converting_replaces_nothing(out, monkeypatch):
    with running(out, replaces=True) as run:
        run.write([{"x": "old"}])
        stale, position, fsync = run.sink, run.position, os.fsync

        def hang(descriptor):
            monkeypatch.setattr(os, "fsync", fsync)
            run.open()
            run.finish()
            run.write([{"x": "new"}])
            run.finish()

        monkeypatch.setattr(os, "fsync", hang)
        with pytest.raises(UsageError, match="which is gone"):
            stale.finish(position)
    assert table(out).rows() == [("new",)]
