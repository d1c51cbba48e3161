import subprocess
import sys
import tempfile

from rainband.fs import locate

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
