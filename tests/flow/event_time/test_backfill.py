"""A flow reads its history alone, and then goes live on the same state."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest

from rainband import Flow, Job, agg
from rainband.connectors import (
    Sink,
    read_live,
    read_values,
    write_csv,
    write_jsonl,
    write_list,
    write_parquet,
    write_sqlite,
)
from tests.engines.support import running, wait_until

HISTORY = [3600, 0, 1]


def flow_of(folder, live, *, as_columns, rows=None):
    flow = Flow("test")
    stream = flow.read(read_values([{"at": at} for at in HISTORY]), time="at", name="history")
    if live is not None:
        records = ({"at": at} for at in live)
        stream = stream.merge(flow.read(read_live(records), time="at", name="live"))
    if as_columns:
        counts = stream.key_by().tumbling("1h").agg(n=agg.count())
        hours = counts.select("n", hour=pl.col("start").dt.hour())
    else:
        counts = stream.key_by(lambda _: 0).tumbling("1h").count()
        hours = counts.map(lambda window: {"n": window.value, "hour": window.start.hour})
    hours.write(write_csv(folder / "out.csv"), name="csv")
    hours.write(write_jsonl(folder / "out.jsonl"), name="jsonl")
    hours.write(write_parquet(folder / "out.parquet"), name="parquet")
    hours.write(write_sqlite(folder / "out.db", "hours"), name="sqlite")
    if rows is not None:
        hours.write(write_list(rows), name="list")
    return flow


def outputs(folder):
    with closing(sqlite3.connect(folder / "out.db")) as database:
        stored = database.execute("SELECT n, hour FROM hours").fetchall()
    files = pl.read_csv, pl.read_ndjson, pl.read_parquet
    frames = map(
        lambda read, name: read(folder / name), files, ["out.csv", "out.jsonl", "*.parquet"]
    )
    return [
        sorted(rows, key=lambda row: row[1]) for rows in (stored, *map(pl.DataFrame.rows, frames))
    ]


@pytest.mark.parametrize("as_columns", [False, True])
def test_files_and_tables_end_as_if_the_flow_had_begun_live(tmp_path, as_columns):
    for live in None, [3700, 7300]:
        report = flow_of(tmp_path, live, as_columns=as_columns).run(state=tmp_path / "state")
    assert outputs(tmp_path) == [[(2, 0), (2, 1), (1, 2)]] * 4
    flow_of(tmp_path, [11000], as_columns=as_columns).run(state=tmp_path / "state")
    assert outputs(tmp_path) == [[(2, 0), (2, 1), (1, 2), (1, 3)]] * 4
    assert report.dead_letters == 0


@pytest.mark.parametrize("as_columns", [False, True])
def test_a_sink_that_only_appends_gets_no_window_twice(tmp_path, as_columns):
    rows = []
    for live in None, [3700, 7300]:
        flow = flow_of(tmp_path, live, as_columns=as_columns, rows=rows)
        report = flow.run(state=tmp_path / "state", dead_letters=tmp_path / "dead")
    expected = [(2, 0), (1, 1), (1, 2)]
    assert [*outputs(tmp_path), [tuple(row.values()) for row in rows]] == [expected] * 5
    assert report.dead_letters == 1


def test_a_keyed_sink_gets_the_whole_of_the_window_in_which_the_history_ends(tmp_path):
    class Upsert(Sink):
        is_keyed = True

        def write(self, parcel):
            counts.update((row.start.hour, row.value) for row in parcel.rows)

    counts = {}
    for live in [], [read_live([3700, 7300])]:
        flow = Flow("test")
        history, *others = (
            flow.read(source, time=float, name=f"read-{number}")
            for number, source in enumerate([read_values(HISTORY), *live])
        )
        history.merge(*others).key_by(lambda _: 0).tumbling("1h").count().write(Upsert())
        flow.run(state=tmp_path)
    assert counts == {0: 2, 1: 2, 2: 1}


def test_a_text_file_shows_live_rows_as_they_come(tmp_path):
    flow_of(tmp_path, None, as_columns=False).run(state=tmp_path / "state")

    def live():
        yield from (7300, 10900)
        wait_until(lambda: has_ended, "the end of the test")

    has_ended = False
    with running(Job(flow_of(tmp_path, live(), as_columns=False), state=tmp_path / "state")):
        wait_until(
            lambda: (tmp_path / "out.csv").read_text().split()[1:] == ["2,0", "1,1", "1,2"], "rows"
        )
        has_ended = True


@pytest.mark.parametrize("within", [None, 10])
@pytest.mark.parametrize("as_columns", [False, True])
def test_a_left_join_gives_an_order_one_row_and_reports_a_later_match(tmp_path, as_columns, within):
    def run(*paid):
        flow, rows = Flow("test"), []
        orders, payments = (
            flow.read(
                read_values([{"id": n, "at": n, side: n} for n in ids]), time="at", lateness=9
            )
            for side, ids in (("order", [1, 2]), ("paid", paid))
        )
        if as_columns:
            both = orders.join(payments, "id", "left", within=within).select("order", "paid")
        else:
            orders, payments = (side.key_by(lambda row: row["id"]) for side in (orders, payments))
            both = orders.left_join(payments, within=within).map(
                lambda pair: {"order": pair.left["id"], "paid": pair.right and pair.right["id"]}
            )
        both.write(write_list(rows))
        report = flow.run(state=tmp_path / "state", dead_letters=tmp_path / "dead")
        return [tuple(row.values()) for row in rows], report.dead_letters

    assert run(2) == ([(2, 2), (1, None)], 0)
    assert run(2, 1, 2) == ([(2, 2)], 1)
    assert run(2, 1, 2, 30, 31) == ([], 0)
