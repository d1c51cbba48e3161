"""The types that sources give their columns."""

import os
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rainband import Flow
from rainband.connectors import read_csv, read_jsonl, read_parquet, read_values, write_list
from rainband.core.errors import UsageError
from tests.connectors.files.harness import read
from tests.connectors.typed import read_typed


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        pl.DataFrame(content).write_parquet(path)
    return path


def run(source, step=lambda stream: stream, **options):
    flow, rows = Flow("typed"), []
    step(flow.read(source)).write(write_list(rows))
    flow.run(**options)
    return rows


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "-20"], [1, None, -20]),
        (["1", "2.50", "1e3", "-inf"], [1.0, 2.5, 1000.0, float("-inf")]),
        (["true", "FALSE"], [True, False]),
        *((["1", odd], ["1", odd]) for odd in ("007", "+49 30", "true", "NA", "1" * 20)),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["0.1234567890123456789"], ["0.1234567890123456789"]),
        (["2024-05-06"], ["2024-05-06"]),
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [1, 100])
def test_csv_cells_are_typed_only_if_nothing_is_lost(tmp_path, cells, values, length):
    path = save(tmp_path / "a.csv", "key,x\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert repr(read_typed(read_csv(path), length).frame["x"].to_list()) == repr(values)


def test_after_the_head_a_csv_column_widens_or_refuses(tmp_path):
    path = save(tmp_path / "a.csv", "n,blank\n" + "1,\n" * 30_000 + "007,\n2.5,12\n")
    frame, dead_letters = read_typed(read_csv(path))
    assert frame.row(-1) == (2.5, "12")
    assert dead_letters == [
        ("007,", f"{path}:30002: the column 'n' is Int64, and cannot hold '007'")
    ]


def test_a_later_csv_file_is_read_in_the_types_of_the_first(tmp_path):
    save(tmp_path / "1.csv", "zip,n,later\n01067,1,\n")
    save(tmp_path / "2.csv", "zip,n,later\n80331,2,5\n80333,NA,6\n")
    frame, dead_letters = read_typed(read_csv(tmp_path / "*.csv"))
    assert frame.rows() == [("01067", 1, None), ("80331", 2, 5)]
    assert [record for record, _ in dead_letters] == ["80333,NA,6"]


@pytest.mark.parametrize(
    "text", ['{"n":null}\n{"n":1}\n{"n":0.5}\n', '[{"n":null},\n{"n":1},\n{"n":0.5}]'], ids=len
)
def test_the_first_batch_has_the_types_of_the_whole_head(tmp_path, text):
    source = read_jsonl(save(tmp_path / "a.json", text), schema={})
    assert repr(run(source, config={"rainband.batch.size": 1})) == repr(
        [{"n": None}, {"n": 1.0}, {"n": 0.5}]
    )


def test_a_pipe_is_typed_and_checked_in_full(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    text = "n,at\n1,2024-05-06T12:00:00Z\n2,noon\n"
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    source = read_csv(pipe, schema={"at": datetime})
    assert run(source, lambda rows: rows.select("n"), state=tmp_path / "state") == [{"n": 1}]


@pytest.mark.parametrize(
    ("reader", "content"),
    [
        (read_csv, "a,b,c\n1,x,2\n"),
        (read_jsonl, '{"a":1,"b":"x","c":2}\n'),
        (read_parquet, {"a": [1], "b": ["x"], "c": [2]}),
    ],
)
def test_an_unused_column_keeps_its_place_and_is_not_checked(tmp_path, reader, content):
    source = reader(save(tmp_path / "file", content), schema={"b": int})
    frame, _ = read_typed(source, columns={"c", "absent"})
    assert frame.schema == pl.Schema({"a": pl.Null, "b": pl.Null, "c": pl.Int64})
    assert frame.rows() == [(None, None, 2)]
    assert read_typed(source, columns=()).frame.shape == (1, 3)
    assert len(read_typed(source).dead_letters) == 1


def test_parquet_keeps_its_types(tmp_path):
    df = pl.DataFrame(
        [
            pl.Series("map", [{"a": 1}], pl.Map(pl.String, pl.Int8)),
            pl.Series("ns", [123456789]).cast(pl.Datetime("ns", "Europe/Berlin")),
            pl.Series("decimal", [Decimal("1.10")], pl.Decimal(5, 2)),
            pl.Series("nulls", [None], pl.UInt16),
            pl.Series("nested", [[{"bytes": b"\0", "nan": float("nan")}]]),
        ]
    )
    assert_frame_equal(read_typed(read_parquet(save(tmp_path / "a.parquet", df))).frame, df)


def test_a_parquet_row_that_does_not_fit_is_named(tmp_path):
    path = save(tmp_path / "a.parquet", {"n": [1, 2, 300]})
    _, dead_letters = read_typed(read_parquet(path, schema={"n": pl.Int8}), length=2)
    assert dead_letters == [
        ({"n": 300}, f"{path}, row 3: the column 'n' is Int8, and cannot hold 300")
    ]


@pytest.mark.parametrize("pattern", ["", "**/*", "*/*/*/*.parquet"])
def test_partition_folders_give_columns(tmp_path, pattern):
    lake = tmp_path / "lake"
    save(lake / "day=2024-05-06/zip=01067/n=1/a.parquet", {"x": [1]})
    save(lake / "day=2024-05-07/zip=80331/n=__HIVE_DEFAULT_PARTITION__/a.parquet", {"x": [2]})
    save(lake / "day=2024-05-08/zip=a%2Fb/n=3/a.parquet", {"x": [3], "n": [30]})
    save(lake / "_temporary/0/attempt/a.parquet", {"x": [4]})
    save(lake / "_SUCCESS", '{"committer": "magic"}')
    expected = [
        {"x": 1, "day": date(2024, 5, 6), "zip": "01067", "n": 1},
        {"x": 2, "day": date(2024, 5, 7), "zip": "80331", "n": None},
        {"x": 3, "day": date(2024, 5, 8), "zip": "a/b", "n": 30},
    ]
    assert read(read_parquet(lake / pattern)).records == expected
    assert read_typed(read_parquet(lake / pattern)).frame.to_dicts() == expected


def test_a_partition_column_may_be_declared(tmp_path):
    save(tmp_path / "zip=80331/a.parquet", {"x": [1]})
    assert run(read_parquet(tmp_path, schema={"zip": str})) == [{"x": 1, "zip": "80331"}]


def test_a_folder_with_other_files_is_no_data_set(tmp_path):
    save(tmp_path / "a.parquet", {"x": [1]})
    save(tmp_path / "b.csv", "x\n2\n")
    with pytest.raises(UsageError, match="is a folder"):
        read(read_parquet(tmp_path))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_blocks_that_are_parsed_ahead_keep_their_order_across_runs(tmp_path, name):
    path, is_csv = tmp_path / name, name.endswith("csv")
    numbers = pl.select(n=pl.int_range(300_000), text=pl.lit("some words"))
    for part in numbers.iter_slices(150_000):
        with path.open("ab") as file:
            (part.write_csv if is_csv else part.write_ndjson)(file)
        rows = run(
            (read_csv if is_csv else read_jsonl)(path),
            lambda rows: rows.filter(pl.col("n") % 100 == 0).select("n"),
            state=tmp_path / "state",
        )
        assert [row["n"] for row in rows] == part["n"].to_list()[::100]


def test_small_files_of_widening_types_share_a_batch(tmp_path):
    for number, value in enumerate([*["null"] * 6, *["1"] * 6, *['0.5,"new":true'] * 6]):
        save(tmp_path / f"{number}.jsonl", f'{{"n":{value}}}\n')
    rows = run(read_jsonl(tmp_path / "*.jsonl", schema={}))
    assert [row["n"] for row in rows] == [None] * 6 + [1] * 6 + [0.5] * 6


def test_values_may_be_a_frame_and_may_have_a_schema(tmp_path):
    df = pl.DataFrame({"at": [f"2024-05-0{day}T00:00:00Z" for day in range(1, 8)]})
    assert run(read_values(df.head(5)), state=tmp_path) == df.head(5).to_dicts()
    assert run(read_values(df, schema={"at": pl.Datetime("ms", "UTC")}), state=tmp_path) == [
        {"at": datetime(2024, 5, day, tzinfo=UTC)} for day in (6, 7)
    ]
    with pytest.raises(UsageError, match="collect"):
        read_values(df.lazy())
    with pytest.raises(UsageError, match="schema="):
        read_values([], schema={"at": "time"})


def test_a_table_with_too_many_columns_to_learn_is_refused_with_a_remedy(tmp_path):
    names = ",".join(f"c{number}" for number in range(2001))
    path = save(tmp_path / "wide.csv", f"{names}\n{'1,' * 2000}2\n")
    with pytest.raises(UsageError, match="over 2,000 columns"):
        run(read_csv(path), lambda rows: rows.select("c2000"))
    picked = run(read_csv(path), lambda rows: rows.map(lambda r: {"n": r["c2000"]}).select("n"))
    assert picked == [{"n": "2"}]
