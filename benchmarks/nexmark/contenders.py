"""Runs each program as a whole command, and checks what it wrote."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from benchmarks.measure import RAINBAND, Cost, check, measure
from benchmarks.nexmark.answers import difference
from benchmarks.nexmark.queries import copy_statement

_PROGRAMS = Path(__file__).parent
_DUCKDB = (sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])")

Contender = Callable[[Path], Cost]
"""Writes its answer in the given folder, as `answer.parquet`, `answer.jsonl` or `answer/*`."""


def right_answer(sql: str, folder: Path) -> pl.DataFrame:
    with _scratch() as scratch:
        duckdb(sql, folder, "parquet")(scratch)
        return pl.read_parquet(scratch / "answer.parquet")


def checked(label: str, contender: Contender, right: pl.DataFrame) -> Cost:
    with _scratch() as scratch:
        cost = contender(scratch)
        files = [*scratch.glob("answer.*"), *scratch.glob("answer/part-*")]
        fault = difference(files, right)
        check(fault is None, f"{label}: {fault}\n{(scratch / 'log.errors').read_text()}")
    return cost


def duckdb(sql: str, folder: Path, file_format: str) -> Contender:
    def run(scratch: Path) -> Cost:
        statement = copy_statement(sql, folder, file_format, scratch / "answer.parquet")
        return measure([*_DUCKDB, statement], scratch / "log")

    return run


def rainband(program: str, writes: str, options: Sequence[str] = (), **variables: str) -> Contender:
    def run(scratch: Path) -> Cost:
        command = [*RAINBAND, "run", _PROGRAMS / f"{program}.py", "--state", scratch / "state"]
        command += ["--dead-letters", scratch / "dead-letters.jsonl", *options]
        return measure(command, scratch / "log", OUTPUT=f"{scratch}/answer.{writes}", **variables)

    return run


def bytewax(query: str, folder: Path) -> Contender:
    def run(scratch: Path) -> Cost:
        command = [sys.executable, "-m", "benchmarks.nexmark.with_bytewax"]
        output = f"{scratch}/answer.jsonl"
        return measure(command, scratch / "log", QUERY=query, INPUT=str(folder), OUTPUT=output)

    return run


def flink(python: Path, query: str, folder: Path, tiny_folder: Path) -> Contender:
    """The times are net of the same job's on a tiny input, which leaves out Flink's start-up."""

    def run_on(tables: Path, scratch: Path) -> Cost:
        # With -P, this package's modules cannot hide others of the same name.
        command = [python, "-P", _PROGRAMS / "with_flink.py"]
        variables = {"QUERY": query, "INPUT": str(tables), "OUTPUT": f"{scratch}/answer"}
        return measure(command, scratch / "log", FLINK_LOG_DIR=str(scratch), **variables)

    def run(scratch: Path) -> Cost:
        with _scratch() as other:
            start_up = run_on(tiny_folder, other)
        whole = run_on(folder, scratch)
        # On a small input, noise can outweigh the work.
        return whole._replace(
            wall_secs=max(whole.wall_secs - start_up.wall_secs, 0.01),
            cpu_secs=max(whole.cpu_secs - start_up.cpu_secs, 0.01),
        )

    return run


def bare_consumer(messages: int, size: int, **variables: str) -> Cost:
    """It computes nothing, so the check is that it fetched every message."""
    with _scratch() as scratch:
        command = [sys.executable, "-m", "benchmarks.nexmark.with_consumer"]
        cost = measure(command, log := scratch / "log", **variables)
        check(log.read_text() == f"{messages} {size}\n", "the bare consumer missed messages")
    return cost


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
