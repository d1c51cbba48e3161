"""A text file has the same bytes whether its rows arrived as frames or one by one."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import UsageError
from rainband.connectors import Parcel, write_csv, write_file, write_stdout
from tests.connectors.files.frames import dataframes, write
from tests.connectors.files.test_sinks import running


def written(name, *batches, make=write_file):
    with tempfile.TemporaryDirectory() as folder:
        with running(path := Path(folder) / name, make, is_lasting=False) as run:
            write(run, *batches)
            run.finish()
        return path.read_bytes()


def enlarged(df):
    """Only a frame of many rows is written by column."""
    return pl.concat([df] * (200 // len(df) + 1))


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@given(st.lists(dataframes(), min_size=1, max_size=2))
def test_frames_are_written_as_their_rows_are(name, frames):
    frames = [*map(enlarged, frames), *frames]
    rows = [row for df in frames for row in df.to_dicts()]
    assert written(name, *frames) == written(name, rows)


@pytest.mark.parametrize("name", ["out.txt", "out.csv"])
def test_floats_of_every_size_are_spelled_alike(name):
    floats = [digits * 10.0**power for power in range(-30, 30) for digits in (1, -1.25, 1 / 3)]
    df = enlarged(pl.DataFrame({"x": floats, "list": [[number] for number in floats]}))
    assert written(name, df) == written(name, df.to_dicts())


@pytest.mark.parametrize("dtype", [pl.Datetime("ms", "UTC"), pl.Duration("ms")])
def test_every_millisecond_is_spelled_alike(dtype):
    df = pl.Series("at", [*range(-1001, 1001), None]).cast(dtype).to_frame()
    assert written("out.jsonl", df) == written("out.jsonl", df.to_dicts())


def test_frames_and_rows_keep_their_order_under_one_header():
    batches = [{"b": 1}], pl.DataFrame({"a": ["x,y"] * 300, "b": 2}), [{"a": 3}]
    assert written("out.csv", *batches) == b"b,a\r\n1,\r\n" + b'2,"x,y"\r\n' * 300 + b",3\r\n"
    named = written("out.csv", *batches, make=lambda path: write_csv(path, ["a", "c", "b"]))
    assert named == b"a,c,b\r\n,,1\r\n" + b'"x,y",,2\r\n' * 300 + b"3,,\r\n"


def test_a_frame_with_a_column_that_the_header_lacks(tmp_path):
    df = enlarged(pl.DataFrame({"b": [1]}))
    assert write_csv("out.csv", ["a"]).prepare_dataframe(df) is None
    with running(tmp_path / "out.csv") as run:
        run.write([{"a": 1}])
        with pytest.raises(UsageError, match=r"lacks the columns \['b'\]"):
            write(run, df)


def test_nanoseconds_are_kept(capsys):
    df = pl.select(
        at=pl.lit(1_700_000_000_123_456_789).cast(pl.Datetime("ns", "Europe/Berlin")),
        took=pl.concat_list(pl.lit(1).cast(pl.Duration("ns"))),
        time=pl.lit(1, pl.Int64).cast(pl.Time),
    )
    at, took, time = "2023-11-14T23:13:20.123456789+01:00", "PT0.000000001S", "00:00:00.000000001"
    assert written("out.csv", df).split()[1].decode() == f'{at},"[""{took}""]",{time}'
    sink = write_stdout()
    sink.write(Parcel(sink.prepare_dataframe(df), 0))
    assert capsys.readouterr().out == f'{{"at":"{at}","took":["{took}"],"time":"{time}"}}\n'


def test_a_time_beyond_the_calendar_is_written_as_its_number():
    df = pl.DataFrame({"at": [2**63 - 1, 0], "day": [2**31 - 1, 0]})
    df = df.cast({"at": pl.Datetime("us"), "day": pl.Date})
    assert written("out.csv", df).decode().split()[1:] == [
        f"{2**63 - 1},{2**31 - 1}",
        "1970-01-01T00:00:00,1970-01-01",
    ]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet"])
def test_python_objects_are_left_to_the_rows(name):
    df = pl.DataFrame([pl.Series("a", [{1}], pl.Object)])
    assert write_file(name).prepare_dataframe(df) is None
