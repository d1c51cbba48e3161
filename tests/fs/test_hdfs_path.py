"""`HdfsPath` on a real HDFS."""

import pickle
import random
from pathlib import PurePosixPath

import pytest

from rainband.connectors.hdfs import locate

pytestmark = pytest.mark.hadoop

ODD_NAMES = [
    "a b",
    "100%",
    "%20",
    "%2F",
    "why?",
    "#1",
    "a+b",
    "a;b=c&d",
    "żółć 雨 🌧",
    "[x]*",
    "a\\b",
]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_stays_as_it_is(hdfs, name):
    path = locate(f"{hdfs}/{name}/{name}.txt")
    path.write_bytes(b"one")
    path.append_bytes(b" two")
    assert list(hdfs.iterdir()) == [hdfs / name]
    assert list(path.parent.iterdir()) == [path]
    moved = path.rename(path.with_name(f"{name}.old"))
    assert [each.name for each in path.parent.iterdir()] == [f"{name}.old"]
    assert pickle.loads(pickle.dumps(moved)).read_bytes() == b"one two"
    moved.unlink()
    assert not list(path.parent.iterdir())


def test_a_file_of_several_blocks_is_read_from_anywhere(hdfs):
    chance = random.Random(1)
    content = chance.randbytes(20 << 20)
    with (hdfs / "big").open("wb") as file:
        file.write(content)
    assert (hdfs / "big").stat().st_size == len(content)
    with (hdfs / "big").open("rb") as file:
        assert b"".join(iter(lambda: file.read(70_001), b"")) == content
        for _ in range(20):
            offset, size = chance.randrange(len(content)), chance.randrange(1 << 20)
            file.seek(offset)
            assert file.read(size) == content[offset : offset + size]
        file.seek(-3, 2)
        assert (file.read(), file.read()) == (content[-3:], b"")


def test_an_open_file_follows_a_rename_and_never_reads_its_successor(hdfs):
    path = hdfs / "log"
    path.write_bytes(b"old")
    with path.open("rb") as moved, path.open("rb") as removed:
        path.rename(hdfs / "log.1")
        path.write_bytes(b"new")
        assert moved.read() == b"old"
        (hdfs / "log.1").unlink()
        with pytest.raises(FileNotFoundError):
            removed.read()


def test_only_replace_overwrites(hdfs):
    (hdfs / "a").write_text("a")
    (hdfs / "b").write_text("b")
    with pytest.raises(FileExistsError):
        (hdfs / "a").rename(hdfs / "b")
    (hdfs / "b").touch()
    assert (hdfs / "b").read_text() == "b"
    (hdfs / "a").replace(hdfs / "b")
    assert {path.name: path.read_text() for path in hdfs.iterdir()} == {"b": "a"}


def test_a_block_that_fails_writes_nothing(hdfs):
    with pytest.raises(ZeroDivisionError), (hdfs / "a").open("wb") as file:
        file.write(b"%d" % (file.write(b"half") / 0))
    assert not (hdfs / "a").exists()


@pytest.mark.parametrize(
    ("error", "action"),
    [
        (FileNotFoundError, lambda at: (at / "none").read_bytes()),
        (FileNotFoundError, lambda at: (at / "none").unlink()),
        (FileNotFoundError, lambda at: (at / "none").iterdir()),
        (FileNotFoundError, lambda at: (at / "none" / "deep").mkdir()),
        (FileNotFoundError, lambda at: (at / "none").rename(at / "other")),
        (FileNotFoundError, lambda at: (at / "file").rename(at / "none" / "other")),
        (FileExistsError, lambda at: (at / "folder").mkdir()),
        (FileExistsError, lambda at: (at / "file").mkdir(exist_ok=True)),
        (IsADirectoryError, lambda at: (at / "folder").read_bytes()),
        (IsADirectoryError, lambda at: (at / "folder").write_bytes(b"x")),
        (IsADirectoryError, lambda at: (at / "folder").unlink()),
        (IsADirectoryError, lambda at: (at / "file").replace(at / "folder")),
        (NotADirectoryError, lambda at: (at / "file").iterdir()),
        (NotADirectoryError, lambda at: (at / "file" / "inner").write_bytes(b"x")),
        (PermissionError, lambda at: locate(f"{at}/new".replace("//", "//guest@")).touch()),
        (OSError, lambda at: (at / "12:30").write_bytes(b"x")),
    ],
)
@pytest.mark.timeout(30)
def test_errors_are_pythons_own_and_come_at_once(hdfs, error, action):
    (hdfs / "file").touch()
    (hdfs / "folder").mkdir()
    with pytest.raises(error):
        action(hdfs)


@pytest.mark.parametrize("pattern", ["*", "*.csv", "*/*.csv", "**/*.csv", "d/?.csv", "d/e", "x/*"])
def test_patterns_match_as_they_do_locally(hdfs, tmp_path, pattern):
    for name in ("a.csv", "b.txt", "d/c.csv", "d/cc.csv", "d/e/f.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
        (hdfs / name).touch()
    assert sorted(each.path.relative_to(hdfs.path) for each in hdfs.glob(pattern)) == sorted(
        PurePosixPath(each.relative_to(tmp_path)) for each in tmp_path.glob(pattern)
    )


@pytest.mark.parametrize(
    "start", ["hdfs://127.0.0.1", "webhdfs://127.0.0.1:9870", "HDFS://localhost"]
)
def test_each_spelling_reaches_the_cluster(hdfs, start):
    (hdfs / "a").write_text("here")
    assert locate(f"{start}{hdfs.path}/a").read_text() == "here"
