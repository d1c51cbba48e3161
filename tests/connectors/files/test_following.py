import gzip
import io
import os
import shutil
import time
from contextlib import closing

import polars as pl
import pytest

from rainband.connectors import read_csv, read_lines, read_parquet
from tests.connectors.files.harness import Reader, append, read


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "app.log").write_text("1\n")
    age(path, 60)
    return path


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def rename(log, name="app.log.1"):
    log.rename(log.with_name(name))
    log.touch()


def rename_with_date(log):
    rename(log, "app-2024-05-06.log")


def copy_and_truncate(log):
    shutil.copy(log, log.with_name("app.log.1"))
    log.write_text("")


def compress(log):
    log.with_name("app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    log.touch()


ROTATIONS = pytest.mark.parametrize(
    "rotate", [rename, rename_with_date, copy_and_truncate, compress]
)
PATTERNS = pytest.mark.parametrize("pattern", ["app.log", "app*"])


def following(path, reader=read_lines, **options):
    return closing(Reader(reader(path, follow=True), **options))


def test_new_files_are_found_and_half_a_line_waits(tmp_path):
    with following(tmp_path / "*.txt") as reader:
        assert reader.poll() == []
        append(tmp_path / "a.txt", "one\ntw")
        assert reader.poll() == ["one"]
        append(tmp_path / "b.txt", "one\n")
        append(tmp_path / "a.txt", "o\n")
        assert reader.poll() == ["two", "one"]


def test_a_header_and_a_quoted_cell_may_come_in_pieces(tmp_path):
    with following(path := tmp_path / "a.csv", read_csv) as reader:
        for piece in ("Title\n", "a;", "b\n", '1;"x\n'):
            append(path, piece)
            assert reader.poll() == []
        append(path, 'y"\n')
        assert reader.poll() == [{"a": "1", "b": "x\ny"}]


@pytest.mark.parametrize("reader", [read_lines, read_parquet])
def test_a_compressed_file_may_come_in_pieces(tmp_path, reader):
    pl.DataFrame({"n": [1]}).write_parquet(table := io.BytesIO())
    content = table.getvalue() if reader is read_parquet else gzip.compress(b"1")
    records = []
    with following(path := tmp_path / "a", reader) as follower:
        for begin in range(0, len(content), step := len(content) // 4):
            with path.open("ab") as file:
                file.write(content[begin : begin + step])
            records += follower.poll(1000)
    assert (records, follower.rejected) == ([{"n": 1} if reader is read_parquet else "1"], [])


@ROTATIONS
@PATTERNS
def test_rotation_loses_and_repeats_nothing(log, rotate, pattern, caplog):
    with following(log.with_name(pattern)) as reader:
        assert reader.poll() == ["1"]
        append(log, "2\n")
        rotate(log)
        append(log, "3\n")
        assert reader.poll() == ["2", "3"]
    append(log, "4\n")
    assert read(reader.source, reader.position).records == ["4"]
    assert not caplog.records


@ROTATIONS
@PATTERNS
@pytest.mark.parametrize("was_empty", [False, True])
def test_rotation_while_the_job_is_down(log, rotate, pattern, was_empty):
    if was_empty:
        log.write_text("")
        age(log, 60)
    first = read(read_lines(log.with_name(pattern), follow=True))
    append(log, "2\n")
    rotate(log)
    append(log, "3\n")
    assert read(first.source, first.position).records == ["2", "3"]


@ROTATIONS
def test_a_file_that_was_empty_is_filled_and_rotated_between_two_scans(log, rotate):
    log.write_text("")
    age(log, 60)
    with following(log) as reader:
        assert reader.poll() == []
        append(log, "1\n")
        rotate(log)
        append(log, "2\n")
        assert reader.poll() == ["1", "2"]


def test_unseen_rotations_are_read_but_older_ones_are_not(log):
    (older := log.with_name("app.log.3")).write_text("0\n")
    age(older, 90)
    first = read(read_lines(log, follow=True))
    for line, name, seconds in [("2\n", "app.log.2", 30), ("3\n", "app.log.1", 20)]:
        append(log, line)
        age(log, seconds)
        rename(log, name)
    append(log, "4\n")
    append(log.with_name("app-errors.log"), "other\n")
    assert read(first.source, first.position).records == ["2", "3", "4"]


def test_a_writer_may_go_on_with_the_renamed_file(log):
    with following(log) as reader:
        reader.poll()
        rename(log)
        assert reader.poll() == []
        append(rotated := log.with_name("app.log.1"), "2\nunended")
        assert reader.poll() == ["2"]
        age(rotated, 10)
        assert reader.poll() == ["unended"]


def test_a_copy_is_not_read_while_the_truncation_is_awaited(log):
    append(log, "long\n" * 1000)
    with following(log.with_name("app*")) as reader:
        reader.poll()
        shutil.copy(log, log.with_name("app.log.1"))
        append(log, "missed by the copy\n")
        assert reader.poll() == ["missed by the copy"]
        log.write_text("2\n")
        assert reader.poll() == ["2"]


def test_a_removed_file_is_finished(log):
    with following(log) as reader:
        reader.poll()
        append(log, "2\n")
        log.unlink()
        assert reader.poll() == ["2"]
        log.write_text("1\n")
        assert reader.poll() == ["1"]


def test_possible_data_loss_is_logged(log, caplog):
    first = read(read_lines(log, follow=True))
    log.write_text("new\n")
    assert read(first.source, first.position).records == ["new"]
    assert "app.log was replaced or removed" in caplog.text
