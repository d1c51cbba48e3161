import gzip
import io
import os
import subprocess
import sys
from contextlib import closing
from itertools import chain

import polars as pl
import pytest

from rainband import UsageError
from rainband.connectors import read_csv, read_lines
from tests.connectors.contract import stored
from tests.connectors.files.harness import Reader

COUNT = """
import sys
from rainband import connectors
from tests.connectors.files.harness import read
sys.stdin = None
result = read(getattr(connectors, sys.argv[1])("-"))
print(len(result.records), len(result.rejected))
"""


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def next_records(reader):
    return next(filter(None, (reader.step() for _ in range(40))))


def test_a_line_comes_as_soon_as_it_is_whole(pipe):
    source = read_lines(pipe)
    assert (source.can_rewind, source.may_block, source.local_files()) == (False, True, [])
    with closing(Reader(source)) as reader:
        assert reader.step() == []
        with pipe.open("wb", buffering=0) as writer:
            writer.write(b"a\r")
            assert next_records(reader) == ["a"]
            writer.write(b"\nb\nc")
            assert next_records(reader) == ["b"]
        assert reader.rest() == ["c"]


def test_files_come_first_and_chunks_are_plain_data(pipe, tmp_path):
    (tmp_path / "file").write_text("a,b\n1,2\n")
    with closing(Reader(read_csv(pipe, tmp_path / "file"))) as reader:
        taken = [next(reader.chunks), next(reader.chunks)]
        pipe.write_text("a;b\n3;4\n")
        chunks = [stored(chunk.records) for chunk in chain(taken, reader.chunks)]
    assert [row["a"] for each in chunks for row in reader.source.decode(each, None)] == ["1", "3"]


def parquet():
    pl.DataFrame({"n": range(100_000)}).write_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("reader", "content", "expected"),
    [
        ("read_lines", lambda: b"line\n" * 100_000, b"100000 0"),
        ("read_jsonl", lambda: gzip.compress(b"1\n2\n3")[:-4], b"2 1"),
        ("read_parquet", parquet, b"100000 0"),
        ("read_csv", bytes, b"0 0"),
    ],
)
def test_standard_input(reader, content, expected, pytestconfig):
    command = [sys.executable, "-c", COUNT, reader]
    shown = subprocess.check_output(command, input=content(), cwd=pytestconfig.rootpath)
    assert shown.strip() == expected


def test_a_cluster_cannot_read_standard_input():
    with pytest.raises(UsageError, match="standard input"):
        read_lines("-").check_for_cluster()
