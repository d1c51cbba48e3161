"""Helpers that write archives and read them back."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from rainband import Flow
from rainband.connectors import Reading, read_archive, write_archive, write_list
from rainband.core.errors import UsageError
from tests.connectors.contract import SinkHarness, records_of
from tests.engines.support import RAINBAND

PROGRAMS = Path(__file__).parent / "programs"


class Folder(SinkHarness):
    def __init__(self, path, **options):
        self.path, self.options = path, options

    def sink(self):
        return write_archive(self.path, **self.options)

    def names(self):
        return [row["name"] for row in replayed(self.path)]


def archive(source, path, **options):
    flow = Flow("archiving")
    flow.read(source).write(write_archive(path))
    return flow.run(**options)


def results_of(source, **options):
    flow, rows = Flow("reading"), []
    flow.read(source).write(write_list(rows))
    flow.run(**options)
    return rows


def replayed(path, **options):
    source = read_archive(path, **options)
    return [
        record
        for chunk in source.read(Reading(length=5000))
        for record in records_of(source, chunk)
    ]


def count_in(path):
    with suppress(UsageError):
        return sum(chunk.length for chunk in read_archive(path).read(Reading(length=10**6)))
    return 0


def files_of(path):
    return sorted((path / "records").glob("*/*"))


def in_sql(path, columns):
    query = f"SELECT {columns} FROM read_parquet(?) ORDER BY number"
    with duckdb.connect() as database:
        return database.execute(query, [f"{path}/records/*/*.parquet"]).fetchall()


def by_the_manual(path):
    """Run the SQL query in docs/history.md against the archive."""
    page = (Path(__file__).parents[3] / "docs" / "history.md").read_text()
    (query,) = re.findall(r"```sql\n(.*?)```", page, re.S)
    with duckdb.connect() as database:
        return database.execute(query.replace("'history/", f"'{path}/")).fetchall()


@contextmanager
def started(program, folder, *options, **environment):
    """Run a program from `programs`, and kill it when the block ends."""
    command = [
        *RAINBAND,
        "run",
        PROGRAMS / program,
        "-o",
        "rainband.checkpoint.secs=0.05",
        *options,
    ]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
