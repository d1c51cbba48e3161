"""Outages of a real HDFS cost time, and never data."""

import gzip
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rainband.connectors import read_lines
from rainband.connectors.hdfs import locate
from rainband.connectors.posts import PostReader
from rainband.core.errors import ClusterError
from rainband.fs import open_to_write
from rainband.fs.hdfs import client
from rainband.fs.hdfs.client import Resource
from tests.brokers import wait_until
from tests.connectors.files.harness import Reader, read
from tests.connectors.files.test_sinks import running
from tests.connectors.hdfs.support import down, hadoop, restarting

pytestmark = pytest.mark.hadoop

LINES = [random.Random(number).randbytes(100).hex() for number in range(20_000)]
CONTENT = "".join(f"{line}\n" for line in LINES).encode()


@pytest.mark.parametrize("daemon", ["datanode", "namenode"])
def test_reading_and_writing_go_on_through_a_restart(hdfs, daemon):
    (hdfs / "in").write_bytes(CONTENT)
    with (
        closing(Reader(read_lines(hdfs / "in"))) as reader,
        running(hdfs / "out.txt") as run,
        ThreadPoolExecutor() as threads,
    ):
        run.write(first := reader.step())
        with restarting(daemon):
            rest = threads.submit(reader.rest)
            run.write(LINES[len(first) :])
        run.finish()
    assert first + rest.result() == LINES
    assert hadoop("dfs", "-cat", hdfs / "out.txt") == CONTENT


def test_an_outage_that_lasts_is_taken_for_neither_damage_nor_removal(hdfs, monkeypatch):
    (packed := hdfs / "in.gz").write_bytes(gzip.compress(CONTENT))
    (hdfs / "log").write_text("once\n")
    unpacking, following = Reader(read_lines(packed)), Reader(read_lines(hdfs / "l*", follow=True))
    posts = iter(PostReader(packed))
    first = unpacking.step()
    assert following.step() == ["once"]
    with monkeypatch.context() as patch, down("namenode"):
        patch.setenv("RAINBAND_HDFS_PATIENCE", "1")
        for go_on in (unpacking.rest, following.poll, lambda: list(posts)):
            with pytest.raises(ClusterError, match="within 1 s"):
                go_on()
    # The reader has had the records that came before the error.
    rest = read(read_lines(packed), unpacking.position)
    assert (rest.rejected, unpacking.rejected) == ([], [])
    assert 0 < len(rest.records) <= len(LINES) - len(first)
    assert rest.records == LINES[-len(rest.records) :]
    assert read(read_lines(hdfs / "l*", follow=True), following.position).records == []


def test_safe_mode_is_waited_out(hdfs, caplog):
    with running(hdfs / "out.txt") as run, ThreadPoolExecutor() as threads:
        hadoop("dfsadmin", "-safemode", "enter")
        writing = threads.submit(run.write, ["a"])
        try:
            wait_until(lambda: "safe mode" in caplog.text)
        finally:
            hadoop("dfsadmin", "-safemode", "leave")
        writing.result()
    assert (hdfs / "out.txt").read_text() == "a\n"


def test_the_lease_of_a_datanode_that_died_in_a_write_is_waited_out(hdfs):
    path, is_half_sent, may_end = hdfs / "out.txt", threading.Event(), threading.Event()

    def half():
        yield CONTENT[: len(CONTENT) // 2 + 7]
        is_half_sent.set()
        may_end.wait()

    with running(path, is_endless=True) as run, ThreadPoolExecutor() as threads:
        file = Resource(path.namenode, str(path.path), str(path))
        dying = threads.submit(file.transfer_once, "APPEND", half())
        assert is_half_sent.wait(60)
        wait_until(lambda: hadoop("dfs", "-cat", path))
        with down("datanode"):
            may_end.set()
            assert dying.exception()
        run.open()
        assert 0 < path.stat().st_size < len(CONTENT)
        run.write(LINES)
    assert path.read_bytes() == CONTENT


def test_writers_that_append_at_once_lose_and_repeat_nothing(hdfs):
    lines = [b"%d\n" % (number % 3) for number in range(24)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map((hdfs / "shared").append_bytes, lines))
    assert sorted((hdfs / "shared").read_bytes().splitlines(True)) == sorted(lines)


def test_a_request_that_reaches_the_datanode_after_a_successors_adds_nothing(hdfs, monkeypatch):
    (path := hdfs / "out.txt").touch()
    old, send = open_to_write(path), client._send

    def delayed(method, url, content):
        if content is not None:
            monkeypatch.setattr(client, "_send", send)
            content = list(content)
            open_to_write(path).write_at(0, b"row\n")
        return send(method, url, content)

    monkeypatch.setattr("rainband.fs.hdfs.fencing._LEASE_WAIT_SECS", 0.3)
    monkeypatch.setattr(client, "_send", delayed)
    old.write_at(0, b"row\n")
    assert path.read_text() == "row\n"


def test_two_writers_of_the_same_rows_write_them_once(hdfs):
    (path := hdfs / "out.txt").touch()
    files, chance = [open_to_write(path), open_to_write(path)], random.Random(1)

    def write(file, number, delay_secs):
        time.sleep(delay_secs)
        file.write_at(number, b"%d" % number)

    with ThreadPoolExecutor() as threads:
        for number in range(10):
            list(threads.map(write, files, [number] * 2, [0, chance.uniform(0, 0.05)]))
    assert path.read_text() == "0123456789"


@pytest.mark.timeout(60)
def test_a_large_write_that_is_refused_says_why(hdfs):
    with pytest.raises(PermissionError, match="user=guest"):
        locate(f"{hdfs}/large".replace("//", "//guest@")).write_bytes(CONTENT * 10)
    hadoop("dfsadmin", "-setSpaceQuota", "9m", hdfs.path)
    with pytest.raises(OSError, match="quota"):
        (hdfs / "large").write_bytes(CONTENT * 10)
