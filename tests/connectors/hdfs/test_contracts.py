"""Files on HDFS are read and written as local ones are."""

import csv
import gzip
import json
from contextlib import closing

import polars as pl
import pytest

from rainband import UsageError
from rainband.connectors import read_lines, read_parquet, write_file
from tests.connectors.contract import SinkContract, SinkHarness, SourceContract
from tests.connectors.files import test_contracts as local
from tests.connectors.files.harness import Reader, read
from tests.connectors.files.test_sinks import running

pytestmark = pytest.mark.hadoop


class TextFile(local.TextFile):
    def append(self, text):
        data = text.encode(self.encoding)
        self.path.append_bytes(gzip.compress(data) if self.open is gzip.open else data)


class ParquetFiles(local.ParquetFiles):
    def add(self, texts):
        with (self.folder / f"{len(self.folder.scan())}.parquet").open("wb") as file:
            pl.DataFrame({"name": texts}).write_parquet(file)


class OutputFile(SinkHarness):
    def __init__(self, path):
        self.path = path

    def sink(self):
        return write_file(str(self.path))

    def names(self):
        return [row["name"] for row in rows_of(self.path)]


def rows_of(path):
    if path.suffix == ".parquet":
        parts = sorted(path.parent.glob(f"{path.stem}*.parquet"), key=lambda part: part.stem)
        return [row for part in parts for row in pl.read_parquet(part.read_bytes()).to_dicts()]
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


def values(path):
    return [row["value"] for row in rows_of(path)]


@pytest.fixture(params=[False, True], ids=["once", "follow"])
def follow(request):
    return request.param


class TestTextSources(SourceContract):
    @pytest.fixture(
        params=[("quoted", "plain"), ("jsonl", "plain"), ("csv", "gzip"), ("lines", "utf-16")],
        ids="-".join,
    )
    def harness(self, request, hdfs, follow):
        return TextFile(hdfs / "input", *request.param, follow)


class TestParquetSource(SourceContract):
    @pytest.fixture
    def harness(self, hdfs, follow):
        return ParquetFiles(hdfs, follow)


class TestSinks(SinkContract):
    @pytest.fixture(params=["out.txt", "out.jsonl", "out.csv", "out.parquet"])
    def harness(self, request, hdfs):
        return OutputFile(hdfs / request.param)


def test_patterns_take_files_in_order_and_pass_over_hadoops_own(hdfs):
    for name in ("part-10", "part-2", "_SUCCESS", ".hidden", "_temporary/0", "new._COPYING_"):
        (hdfs / "job" / name).write_text(f"{name}\n")
    assert read(read_lines(f"{hdfs}/**/*")).records == ["part-2", "part-10"]
    assert read(read_lines(f"{hdfs}/job/_S*")).records == ["_SUCCESS"]


def test_local_files_and_urls_mix_and_a_moved_file_is_not_read_again(hdfs, tmp_path):
    (tmp_path / "old").write_text("a\n")
    first = read(read_lines(tmp_path / "old"))
    (hdfs / "old").write_text("a\nb\n")
    (tmp_path / "old").rename(tmp_path / "new").write_text("c\n")
    assert read(read_lines(hdfs / "old", tmp_path / "new"), first.position).records == ["b", "c"]


def test_following_goes_across_a_rotation_and_half_a_line_waits(hdfs):
    (log := hdfs / "app.log").write_text("a\nb")
    with closing(Reader(read_lines(log, follow=True))) as reader:
        assert reader.poll(100) == ["a"]
        log.append_bytes(b"c\n")
        log.rename(hdfs / "app.log.1")
        log.write_text("d\n")
        assert reader.poll() == ["bc", "d"]


def test_an_input_that_is_replaced_while_it_is_read_is_noticed(hdfs):
    (path := hdfs / "in").write_text("line\n" * 200_000)
    with closing(Reader(read_lines(path))) as reader:
        reader.step()
        path.write_text("else\n" * 200_000)
        with pytest.raises(UsageError, match="replaced, shortened or removed"):
            reader.rest()


def test_a_damaged_file_is_a_dead_letter(hdfs):
    (hdfs / "cut.parquet").write_bytes(b"PAR1\x15" + bytes(100))
    ((_, reason),) = read(read_parquet(hdfs / "cut.parquet")).rejected
    assert "cut short or damaged" in reason


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_file_is_replaced_only_by_a_run_that_succeeds(hdfs, name):
    (path := hdfs / name).write_text("old")
    path.chmod(0o640)
    with running(path, is_lasting=False) as run:
        run.write(["lost"])
    assert {each: each.read_text() for each in hdfs.iterdir()} == {path: "old"}
    with running(path, is_lasting=False) as run:
        run.write(["new"])
        run.finish()
    assert (values(path), path.stat().st_mode & 0o777) == (["new"], 0o640)
    assert list(hdfs.iterdir()) == [path]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_losing_the_hidden_file_is_noticed(hdfs, name):
    with running(hdfs / name, is_lasting=False) as run:
        run.write(["a"])
        next(hdfs.glob(".out*")).unlink()
        for step in (lambda: run.write(["b"]), run.finish, run.open):
            with pytest.raises(UsageError, match="which is gone"):
                step()


def test_a_write_that_was_cut_short_is_completed(hdfs):
    with running(path := hdfs / "out.txt", is_endless=True) as run:
        run.write(["a"])
        path.append_bytes(b"b\nc")
        run.open()
        run.write(["b", "cd"])
    assert path.read_text() == "a\nb\ncd\n"


def test_an_output_that_something_else_added_to_is_left_alone(hdfs):
    with running(path := hdfs / "out.txt", is_endless=True) as run:
        run.write(["a"])
        path.append_bytes(b"foreign\n")
        with pytest.raises(UsageError, match="shortened or changed"):
            run.write(["b"])
    assert path.read_text() == "a\nforeign\n"


@pytest.mark.parametrize("is_removed", [False, True])
def test_an_output_that_was_taken_away_begins_anew(hdfs, is_removed):
    with running(path := hdfs / "out.csv", is_endless=True) as run:
        run.write(["a"])
        path.unlink() if is_removed else path.rename(hdfs / "rotated.csv")
        run.write(["b"])
    assert values(path) == ["b"]
