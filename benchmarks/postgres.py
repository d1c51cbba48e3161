"""Load generated orders into Postgres, beside a bare COPY of a CSV file that is already made.

Rainband reads the same rows from Parquet, with a durable state. Unless RAINBAND_POSTGRES names a
server, the benchmark starts one of its own.

In the mode `conflict`, the table already has some of the keys, except for the bare COPY.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl
import psycopg

from benchmarks.measure import RAINBAND, Cost, check, compare, measure

_TABLE = "rainband_benchmark"
_COLUMNS = "id bigint, at timestamptz, shop text, items integer, price double precision, note text"
_CHECKSUM = f"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {_TABLE} t"
_BARE_LOAD = """
import os, sys, psycopg
before, table, after = sys.argv[1:]
with psycopg.connect(os.environ["RAINBAND_POSTGRES"]) as session:
    session.execute(before)
    with session.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
        with open("orders.csv", "rb") as file:
            while block := file.read(1 << 17):
                copy.write(block)
    session.execute(after)
"""
_ASSIGNMENTS = ", ".join(f"{n} = excluded.{n}" for n in ("at", "shop", "items", "price", "note"))
_BARE_UPSERTS = {
    "INSERT ON CONFLICT": (
        f"INSERT INTO {_TABLE} TABLE staged ON CONFLICT (id) DO UPDATE SET {_ASSIGNMENTS}"
    ),
    "MERGE": (
        f"MERGE INTO {_TABLE} USING staged AS excluded ON {_TABLE}.id = excluded.id WHEN MATCHED "
        f"THEN UPDATE SET {_ASSIGNMENTS} WHEN NOT MATCHED THEN INSERT VALUES (excluded.*)"
    ),
}
_FLOW = f"""
import os
import polars as pl
from rainband import Flow
from rainband.connectors import FromEnvironment, read_parquet, write_postgres

flow = Flow("orders")
orders = flow.read(read_parquet("orders.parquet")).filter(pl.col("items") > 0)
url = FromEnvironment("RAINBAND_POSTGRES")
orders.write(write_postgres(url, "{_TABLE}", os.environ["KEY"].split()))
"""


@click.command(help=__doc__)
@click.argument("mode", type=click.Choice(["append", "upsert", "conflict"]))
@click.option("--rows", default=5_000_000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
@click.option(
    "--known-every",
    type=click.IntRange(min=1),
    metavar="N",
    help="For `conflict`: the table has every Nth key, instead of only the first.",
)
@click.option(
    "--server-cpu", is_flag=True, help="Add the CPU time of the server, if it is on Linux."
)
def main(mode: str, rows: int, rounds: int, known_every: int | None, server_cpu: bool) -> None:
    if "RAINBAND_POSTGRES" not in os.environ:
        again = [sys.executable, "-m", "benchmarks.postgres", *sys.argv[1:]]
        sys.exit(subprocess.call([sys.executable, "-m", "servers.postgres", *again]))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        orders = _orders(rows)
        orders.write_csv("orders.csv", include_header=False)
        orders.write_parquet("orders.parquet")
        Path("flow.py").write_text(_FLOW)
        load, key = partial(_load, rows, set(), server_cpu), "" if mode == "append" else "id"
        contenders = {"Bare COPY" + ", with a primary key" * bool(key): partial(load, _copy, key)}
        if mode == "conflict":
            load = partial(load, known_every=known_every or rows)
            for name, statement in _BARE_UPSERTS.items():
                contenders[f"Bare COPY, then {name}"] = partial(
                    load, partial(_upsert, statement), key
                )
        contenders["`write_postgres`" + ", with `key=`" * bool(key)] = partial(load, _flow, key)
        compare(f"postgres-{mode}" + f"-{known_every}" * bool(known_every), contenders, rounds)


def _orders(rows: int) -> pl.DataFrame:
    number = pl.int_range(rows)
    return pl.select(
        id=number,
        at=(1_700_000_000_000 + number * 7).cast(pl.Datetime("ms", "UTC")),
        shop=pl.format("shop-{}", number.hash(1) % 5000),
        items=(number.hash(2) % 9 + 1).cast(pl.Int32),
        price=number.hash(3) % 100_000 / 100,
        note=pl.when(number % 4 > 0).then(pl.format('gift, "{}"', number.hash(4))),
    )


def _copy() -> Sequence[str]:
    return [sys.executable, "-c", _BARE_LOAD, "", _TABLE, ""]


def _upsert(statement: str) -> Sequence[str]:
    create = f"CREATE TEMPORARY TABLE staged (LIKE {_TABLE})"
    return [sys.executable, "-c", _BARE_LOAD, create, "staged", statement]


def _flow() -> Sequence[str]:
    return [*RAINBAND, "run", "flow.py", "--state", tempfile.mkdtemp(dir=".")]


def _load(
    rows: int,
    checksums: set[object],
    counts_server: bool,
    command: Callable[[], Sequence[str]],
    key: str,
    *,
    known_every: int | None = None,
) -> Cost:
    """Run a command on a new table. Every command must leave the same rows in it."""
    with psycopg.connect(os.environ["RAINBAND_POSTGRES"], autocommit=True) as session:
        session.execute(f"CREATE TABLE {_TABLE} ({_COLUMNS}{', PRIMARY KEY (id)' * bool(key)})")
        try:
            if known_every:
                keys = f"generate_series(0, {rows - 1}, {known_every})"
                session.execute(f"INSERT INTO {_TABLE} (id) SELECT {keys}")
            session.execute("CHECKPOINT")
            before = _server_cpu_secs(session) if counts_server else 0
            cost = measure(command(), Path("output"), KEY=key)
            if counts_server:
                cost = cost._replace(cpu_secs=cost.cpu_secs + _server_cpu_secs(session) - before)
            [(count, checksum)] = session.execute(_CHECKSUM)
        finally:
            session.execute(f"DROP TABLE {_TABLE}")
    checksums.add(checksum)
    check(count == rows and len(checksums) == 1, "the tables differ.")
    return cost


def _server_cpu_secs(session: psycopg.Connection[Any]) -> float:
    """Return the CPU time of the server's sessions that have ended, or 0 if it is not on Linux."""

    def stat(pid: str) -> list[str]:
        [(text,)] = session.execute("SELECT pg_read_file(%s, 0, 999, true)", [f"/proc/{pid}/stat"])
        return str(text or "").rpartition(")")[2].split()

    time.sleep(0.5)  # A session ends a little after its client.
    own = stat("self")
    ticks = stat(own[1])[13:15] if own else []  # Those of the parent's children.
    return sum(map(int, ticks)) / 100


if __name__ == "__main__":
    main()
