import io
import os
import resource
import sqlite3
import sys
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from rainband import RainbandError, UsageError
from rainband.connectors import Parcel, write_csv, write_file, write_sqlite, write_stdout
from rainband.core.errors import OutputClosedError
from tests.connectors.contract import Run, SinkHarness


class AnyRows(SinkHarness):
    def __init__(self, make):
        self.make = make

    def sink(self):
        return self.make()

    def names(self):
        raise NotImplementedError

    def row(self, name):
        return name


@contextmanager
def running(path, make=write_file, **options):
    with closing(Run(AnyRows(lambda: make(path)), **options)) as run:
        run.open()
        yield run


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.txt"


def values(path):
    if path.suffix == ".parquet":
        return [row["value"] for row in pl.read_parquet(path).to_dicts()]
    if path.suffix == ".db":
        return [value for (value,) in query(path, "SELECT * FROM t")]
    return path.read_text().split()


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def write_any(path):
    return write_sqlite(path, "t") if path.suffix == ".db" else write_file(path)


@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_file_that_was_there_is_replaced_only_at_the_finish(out, is_lasting):
    out.write_text("old\n")
    out.chmod(0o640)
    with running(out, is_lasting=is_lasting) as run:
        run.write(["new"])
        assert values(out) == ["old"]
        run.finish()
    assert (values(out), out.stat().st_mode & 0o777) == (["new"], 0o640)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("name", ["out.txt", "out.parquet"])
def test_a_failed_run_without_state_leaves_nothing(tmp_path, name):
    with running(tmp_path / name, is_lasting=False) as run:
        run.write(["a"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_no_rows_make_an_empty_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    with running(path, is_lasting=False) as run:
        run.finish()
    assert values(path) == []


@pytest.mark.parametrize("name", ["out.txt", "out.parquet", "out.db"])
def test_each_table_replaces_the_one_before(tmp_path, name):
    with running(path := tmp_path / name, write_any, replaces=True) as run:
        run.write(["a", "b"])
        stale, position = run.sink, run.position
        run.open()
        run.finish()
        run.open()
        run.write(["c"])
        stale.finish(position)
        assert values(path) == ["a", "b"]
        run.finish()
        assert values(path) == ["c"]
        run.finish()
        assert values(path) == []
    assert list(tmp_path.iterdir()) == [path]


def test_an_unbounded_flow_appends_to_an_existing_file(tmp_path):
    (path := tmp_path / "out.csv").write_text("b,a\n1,2")
    with running(path, is_endless=True) as run:
        run.write([{"a": 4, "b": 3}, {"b": 5}])
        with pytest.raises(UsageError, match=r"lacks the columns \['c'\]"):
            run.write([{"c": 6}])
    assert values(path) == ["b,a", "1,2", "3,4", "5,"]


@pytest.mark.parametrize("content", ["a\n", "x\nb\n", "a\nb\nforeign\n"])
@pytest.mark.parametrize("by_editor", [False, True])
def test_a_changed_output_is_left_alone(out, content, by_editor):
    def go_on():
        run.open()
        run.write(["c"])

    with running(out) as run:
        run.write(["a", "b"])
        (saved := out.with_name("saved") if by_editor else out).write_text(content)
        saved.replace(out)
        with pytest.raises(UsageError, match="shortened or changed"):
            go_on()
    assert out.read_text() == content


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("is_recreated", [False, True])
def test_an_output_that_was_rotated_begins_anew(tmp_path, is_down, is_recreated):
    with running(path := tmp_path / "out.csv", is_endless=True) as run:
        run.write(["a"])
        rotated = path.rename(tmp_path / "rotated")
        if is_recreated:
            path.touch()
        if is_down:
            run.open()
        run.sink.write(run.parcel(["b"]))
        run.open()
        run.write(["b"])
        run.write(["c"])
    assert (values(rotated), values(path)) == (["value", "a"], ["value", "b", "c"])


def test_another_path_begins_a_new_file(out):
    with running(out) as run:
        run.write(["a"])
        run.harness.make = lambda: write_file(out.with_stem("other"))
        run.open()
        run.write(["b"])
    assert (values(out), values(out.with_stem("other"))) == (["a"], ["b"])


@pytest.mark.parametrize("name", ["out.txt", "out.parquet"])
def test_losing_the_hidden_file_is_noticed(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    os.utime(path, (0, 0))
    with running(path) as run:
        run.write(["a"])
        next(tmp_path.glob(".out*")).unlink()
        for step in (lambda: run.write(["b"]), run.finish, run.open):
            with pytest.raises(UsageError, match="which is gone"):
                step()


@pytest.mark.parametrize("name", ["out.txt", "out.parquet"])
def test_an_output_whose_folder_was_renamed_is_extended(tmp_path, name):
    (folder := tmp_path / "before").mkdir()
    with running(folder / name) as run:
        run.write(["a"])
        run.finish()
        run.close()
        folder = folder.rename(tmp_path / "after")
        run.harness.make = lambda: write_file(folder / name)
        run.open()
        run.write(["b"])
        run.finish()
    assert [value for path in sorted(folder.iterdir()) for value in values(path)] == ["a", "b"]


@pytest.mark.parametrize("name", ["out.txt", "out.parquet", "out.db"])
def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, name):
    rows = [f"row-{number}" for number in range(20_000)]
    with running(path := tmp_path / name, write_any) as run:
        with disk_full_at(50_000), pytest.raises(RainbandError, match="could not be written"):
            run.write(rows)
        run.open()
        run.write(rows)
        run.finish()
    assert values(path) == rows


def test_a_disk_that_fills_while_parquet_is_made(tmp_path):
    rows = [os.urandom(20).hex() for _ in range(2000)]
    with running(path := tmp_path / "out.parquet") as run:
        run.write(rows)
        with disk_full_at(5000), pytest.raises(RainbandError, match="could not be written"):
            run.finish()
        run.open()
        run.finish()
    assert values(path) == rows
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("out.xlsx", "End "), ("none/out.csv", "cannot be written"), ("folder.csv", "ordinary file")],
)
def test_a_mistaken_path_is_refused(tmp_path, name, advice):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(UsageError, match=advice), running(tmp_path / name):
        pass


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv.gz"])
def test_csv_is_not_written_under_a_name_that_promises_something_else(name):
    with pytest.raises(UsageError, match=r"no workbook|not compressed"):
        write_csv(name)


def test_csv_cells(tmp_path):
    with running(path := tmp_path / "out.csv") as run:
        run.write([{"=a": "=1+1", "b": -1.5, "c": True, "d": None, "e": [1, "x"]}])
    assert values(path) == ["'=a,b,c,d,e", '\'=1+1,-1.5,true,,"[1,""x""]"']


def test_named_columns_order_a_csv_and_make_dead_letters_of_other_rows(tmp_path):
    with running(path := tmp_path / "out.csv", lambda path: write_csv(path, ["b", "a"])) as run:
        run.write([{"a": 1}, (2, 3)])
        with pytest.raises(ValueError, match="header lacks"):
            run.parcel([{"c": 1}])
    assert values(path) == ["b,a", ",1", "2,3"]


@pytest.mark.parametrize("name", ["out.txt", "out.jsonl", "out.csv", "out.parquet", "out.db"])
@pytest.mark.parametrize("row", [object(), "\ud800"], ids=["object", "surrogate"])
def test_a_row_that_cannot_be_written_fails_in_prepare(tmp_path, name, row):
    with pytest.raises((TypeError, ValueError)):
        write_any(tmp_path / name).prepare(row)


def test_parquet_takes_its_types_from_all_rows(tmp_path):
    times = {
        "at": datetime(2024, 5, 6, tzinfo=UTC),
        "local": datetime.fromisoformat("2024-05-06T01:02:03.5"),
        "^day.*$": date(2024, 5, 6),
    }
    with running(path := tmp_path / "out.parquet") as run:
        run.write([{"n": 1, "mixed": "soon"}] * 500)
        run.write([{"n": 1.5, "mixed": date(2024, 5, 6), "tags": ["a"], **times}])
        run.finish()
    last = pl.read_parquet(path).to_dicts()[-1]
    assert last == {"n": 1.5, "mixed": "2024-05-06", "tags": ["a"], **times}


def test_integers_beyond_64_bits_are_text_in_parquet(tmp_path):
    with running(path := tmp_path / "out.parquet") as run:
        run.write([{"huge": 2**70, "small": 1}])
        run.finish()
    assert pl.read_parquet(path).to_dicts() == [{"huge": str(2**70), "small": 1}]


def test_types_that_clash_in_parquet_become_text(tmp_path):
    with running(path := tmp_path / "out.parquet") as run:
        run.write([{"n": 1, "any": [1]}, {"n": 2, "any": True}])
        run.finish()
    assert pl.read_parquet(path).rows() == [(1, "[1]"), (2, "true")]


def test_sqlite_updates_by_key_and_takes_any_name(tmp_path):
    path = tmp_path / "out.db"
    with running(path, lambda path: write_sqlite(path, 'a "b"', key="select")) as run:
        run.write([{"select": None, "n": 1}, {"select": ("x", 1), "n": "007"}])
        run.write([{"select": None, "n": 2, "new; --": b"\0"}])
        assert run.sink.is_keyed
        with pytest.raises(ValueError, match="lacks the key"):
            run.parcel([{"n": 3}])
    assert query(path, 'SELECT * FROM "a ""b"""') == [(None, 2, b"\0"), ('["x",1]', "007", None)]


def test_decimals_compare_as_numbers_in_sqlite(tmp_path):
    texts = "998.83", "1379.40", "10.00", "7", "1768000000000000001.00"
    with running(path := tmp_path / "out.db", write_any) as run:
        run.write(list(map(Decimal, texts)))
    assert repr(values(path)) == "[998.83, 1379.4, 10.0, 7, 1768000000000000001]"
    assert query(path, "SELECT min(value), sum(value > 1000) FROM t") == [(7, 2)]


@pytest.mark.parametrize("replaces", [False, True])
def test_a_decimal_too_long_for_sqlite_keeps_its_digits_with_a_warning(tmp_path, caplog, replaces):
    texts = ["0.1234567890123456", "1E+400", "1E-400", "9223372036854775808", "NaN"]
    with running(path := tmp_path / "out.db", write_any, replaces=replaces) as run:
        run.write([Decimal("0.5"), *map(Decimal, texts)])
        run.finish()
    assert values(path) == [0.5, *texts]
    assert caplog.text.count("column 'value'") == 1


def test_a_decimal_key_that_an_earlier_release_stored_as_text_is_updated(tmp_path):
    with running(path := tmp_path / "out.db", lambda path: write_sqlite(path, "t", "k")) as run:
        run.write([{"k": "1.10", "n": 1}])
        run.write([{"k": Decimal("1.10"), "n": 2}, {"k": Decimal("1.1"), "n": 3}])
    assert query(path, "SELECT * FROM t") == [(1.1, 3)]


def test_sqlite_keeps_the_nanoseconds_of_a_frame(tmp_path):
    df = pl.select(value=pl.lit(1).cast(pl.Datetime("ns", "UTC")))
    with running(path := tmp_path / "out.db", write_any) as run:
        run.sink.write(Parcel(run.sink.prepare_dataframe(df), 0))
        assert (
            run.sink.prepare_dataframe(pl.DataFrame({"value": [1, 2**63]}, {"value": pl.UInt64}))
            is None
        )
    assert values(path) == ["1970-01-01T00:00:00.000000001Z"]


def print_rows(sink, *rows):
    sink.write(Parcel(list(map(sink.prepare, rows)), 0))


def test_standard_output_is_exact_unless_it_is_a_terminal(capsys, monkeypatch):
    print_rows(write_stdout(), "a\x1b", {"b": 1})
    print_rows(write_file("-"), "a")
    assert capsys.readouterr().out == 'a\x1b\n{"b":1}\n"a"\n'
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_rows(write_stdout(), "a\x1b\x9b")
    assert capsys.readouterr().out == "a\\u001b\\u009b\n"


def test_a_closed_standard_output(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with io.TextIOWrapper(io.FileIO(writing, "w")) as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        with pytest.raises(OutputClosedError):
            print_rows(write_stdout(), "a")
