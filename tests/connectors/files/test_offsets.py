import gzip
import pickle
import shutil
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from rainband import UsageError
from rainband.connectors import read_lines, read_parquet
from tests.connectors.files.harness import Reader, append, read


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def test_patterns_are_expanded_late_in_natural_order_and_each_file_is_read_once():
    source = read_lines("part-*", "./part-2")
    for number in (10, 2):
        write(f"part-{number}", f"{number}\n")
    assert read(source).records == ["2", "10"]
    assert source.local_files() == [Path("part-2"), Path("part-10")]


@pytest.mark.parametrize(("name", "advice"), [("none", "no file none"), (".", r"a folder.*'\*'")])
def test_a_mistaken_path_is_refused(name, advice):
    with pytest.raises(UsageError, match=advice):
        read(read_lines(name))


def test_files_with_equal_content_are_all_read():
    for name in "abc":
        write(name, "same\n")
    first = read(read_lines("a", "b"))
    assert first.records == ["same", "same"]
    later = read(read_lines("c"), first.position)
    assert later.records == ["same"]
    assert read(read_lines("c", "b", "a"), later.position).records == []


@pytest.mark.parametrize("other", ["symlink", "link", "renamed", "moved-by-copy", "compressed"])
def test_a_file_is_recognized_under_another_path(other):
    path = write("a", "1\n")
    position = read(read_lines(path)).position
    append(path, "2\n")
    if other == "symlink":
        Path("b").symlink_to(path)
    elif other == "link":
        Path("b").hardlink_to(path)
    elif other == "renamed":
        path.rename("b")
    else:
        Path("b").write_bytes((gzip.compress if other == "compressed" else bytes)(b"1\n2\n"))
        path.unlink()
    assert read(read_lines("b"), position).records == ["2"]


def test_a_copy_in_another_workers_folder_is_resumed(monkeypatch):
    write("one/a", "1\n2\n")
    shutil.copytree("one", "two")
    monkeypatch.chdir("one")
    with closing(Reader(read_lines("a"), length=1)) as reader:
        assert reader.step() == ["1"]
    monkeypatch.chdir("../two")
    assert read(read_lines("a"), reader.position).records == ["2"]


@pytest.mark.parametrize(
    "content", ["", "x\n" * 9000, "y\n" + "x\n" * 9999, "x\n" * 9999 + "y\n"], ids=len
)
def test_a_replaced_input_is_refused_before_anything_is_read(content):
    position = read(read_lines(write("old", "x\n" * 10_000))).position
    write("old", content)
    with pytest.raises(UsageError, match="old was edited, replaced or shortened"):
        Reader(read_lines(write("new", "1\n"), "old"), position).step()


def test_a_replaced_parquet_file_is_refused():
    pl.DataFrame({"n": [1]}).write_parquet("a")
    position = read(read_parquet("a")).position
    pl.DataFrame({"n": [1, 2]}).write_parquet("a")
    with pytest.raises(UsageError, match="replaced"):
        read(read_parquet("a"), position)


def test_an_input_that_is_replaced_during_the_reading_is_refused():
    reader = Reader(read_lines(write("a", "1\n2\n")), length=1)
    reader.step()
    write("a", "3\n4\n")
    with pytest.raises(UsageError, match="while it was being read"):
        reader.step()


@pytest.mark.parametrize(("first", "more"), [("a", "\nb\n"), ("a", "\r\nb"), ("a\r", "\nb")])
def test_a_line_end_that_comes_late_makes_no_empty_line(first, more):
    earlier = read(read_lines(path := write("a", first)))
    append(path, more)
    assert earlier.records + read(read_lines(path), earlier.position).records == ["a", "b"]


def test_positions_stay_small_with_many_files():
    for number in range(600):
        write(f"many/{number}", f"{number}\n")
    first = read(read_lines("many/*"))
    assert len(pickle.dumps(first.position)) < 600 * 100
    append(Path("many/300"), "more\n")
    assert read(read_lines("many/*"), first.position).records == ["more"]
