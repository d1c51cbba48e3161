import subprocess
import sys
import tempfile

import pytest

from rainband.fs import locate
from rainband.fs.leftovers import folder_of_run

KILLED_IN_UPLOAD = """
import os
from fsspec.implementations.memory import MemoryFileSystem
from rainband.fs import locate

MemoryFileSystem.put_file = lambda *_, **__: os._exit(9)
with locate("memory://bucket/out.txt").open("wb") as file:
    file.write(b"private")
"""


def test_the_next_run_removes_the_local_copy_of_a_killed_upload(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", KILLED_IN_UPLOAD]).returncode == 9
    assert [path.read_bytes() for path in tmp_path.glob("*/upload")] == [b"private"]

    with (output := locate("memory://bucket/out.txt")).open("wb") as file:
        file.write(b"again")
    output.unlink()
    assert not list(tmp_path.iterdir())


KILLED_IN_RUN = """
import os, sys
from rainband.fs import locate
from rainband.fs.leftovers import folder_of_run
from rainband.fs.temporary import temporary_path

with folder_of_run(temporary_path("killed"), map(locate, sys.argv[1:]), ".*.killed-*") as folder:
    (folder / "state").write_text("private")
    os._exit(9)
"""


@pytest.mark.parametrize(
    "store",
    [
        "tmp_path",
        pytest.param("s3", marks=pytest.mark.servers),
        pytest.param("hdfs", marks=pytest.mark.hadoop),
    ],
)
def test_the_next_run_in_a_store_removes_the_hidden_files_there(
    store, request, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    folder = request.getfixturevalue(store) / "out"
    hidden = [folder / ".out.csv.killed-1.0", folder / "a [b]/.data.parquet.killed-2.0"]
    kept = [folder / "out.csv", folder / ".out.csv.alive-1.0"]
    (folder / "a [b]").mkdir(parents=True)
    for path in hidden + kept:
        path.write_text("private")
    outputs = map(str, [folder / "out.csv", folder / "a [b]"])
    assert subprocess.run([sys.executable, "-c", KILLED_IN_RUN, *outputs]).returncode == 9

    with folder_of_run(temporary / "local", [tmp_path / "other"], ".next"):
        assert not list(temporary.glob("*/state"))
        assert hidden[0].exists() == (store != "tmp_path")
    with folder_of_run(temporary / "next", [folder.parent / "other"], ".next"):
        assert [path for path in hidden + kept if path.exists()] == kept
    assert not list(temporary.iterdir())
