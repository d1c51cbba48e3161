"""The rows of a whole table that a run without a state has staged when it is killed."""

import runpy
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from rainband.fs import locate
from tests.brokers import unique_name
from tests.connectors.tables.support import await_line
from tests.engines.support import process_group

PROGRAM = """
import os, sys, time
from rainband import Flow, agg, connectors

def hang(sink, position):
    print("staged", file=sys.stderr, flush=True)
    time.sleep(600)

sink = connectors.{sink}
if "HANGS" in os.environ:
    type(sink).finish = hang
flow = Flow("counts")
flow.read(connectors.read_values([dict(w="a")])).key_by("w").agg(n=agg.count()).write(sink)
"""


def in_sqlite(request):
    def staged():
        with closing(sqlite3.connect("t.db")) as database:
            return database.execute("SELECT sink FROM _rainband_pending").fetchall()

    return "write_sqlite('t.db', 't')", staged


def in_postgres(request):
    database = request.getfixturevalue("database")
    query = "SELECT sink, rowid FROM _rainband_pending"
    return f"write_postgres({database.url!r}, 't')", lambda: database(query)


def in_delta(request, folder="t"):
    return f"write_delta({folder!r})", lambda: list(locate(folder).glob("_rainband-*/*.parquet"))


def in_delta_on_s3(request):
    return in_delta(request, f"{request.getfixturevalue('s3')}/{unique_name()}")


@pytest.mark.parametrize(
    "destination",
    [
        in_sqlite,
        in_delta,
        pytest.param(in_postgres, marks=pytest.mark.servers),
        pytest.param(in_delta_on_s3, marks=pytest.mark.servers),
    ],
)
def test_the_next_run_removes_them_only_once_their_run_is_dead(
    destination, request, tmp_path, monkeypatch
):
    def run(sink):
        Path("counts.py").write_text(PROGRAM.format(sink=sink))
        runpy.run_path("counts.py")["flow"].run()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sink, staged = destination(request)
    Path("hangs.py").write_text(PROGRAM.format(sink=sink))
    with process_group(["run", "hangs.py"], {"HANGS": "1", "TMPDIR": str(tmp_path)}) as process:
        await_line(process, "staged")
        before = staged()
        run(sink)
    run("write_sqlite('other.db', 't')")
    assert staged() == before != []
    run(sink)
    assert not staged()
    assert not list(tmp_path.glob("rainband-*"))
