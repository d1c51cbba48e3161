import shutil
import threading
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import psycopg
import pytest

from rainband import Flow, RainbandError, UsageError, agg
from rainband.connectors import Reading, read_postgres, read_values, write_list, write_postgres
from rainband.flow.sink import Parcel
from tests.brokers import killed, wait_until
from tests.connectors.contract import (
    Run,
    SourceContract,
    SourceHarness,
    TableContract,
    TableHarness,
    numbered,
    records_of,
)
from tests.connectors.tables.support import await_line, copying, dead_letters, read, write
from tests.connectors.typed import read_typed

pytestmark = pytest.mark.servers
each_form = pytest.mark.parametrize("form", [list, pl.DataFrame], ids=["rows", "frame"])


class Table(TableHarness):
    is_ordered = False

    def __init__(self, database, key=()):
        self.database, self.key = database, key

    def sink(self):
        return write_postgres(self.database.url, "t", self.key)

    def names(self):
        return [name for (name,) in self.database("SELECT name FROM t")]

    def forbid(self, name):
        self.database(f"CREATE TABLE t (name text CHECK (name != '{name}'))")


class TestSink(TableContract):
    @pytest.fixture(params=[(), "name"], ids=["plain", "keyed"])
    def harness(self, request, database):
        return Table(database, request.param)


class Query(SourceHarness):
    def __init__(self, database):
        self.database = database
        database("CREATE TABLE t (id serial PRIMARY KEY, name text)")

    def add(self, texts):
        self.database("INSERT INTO t (name) SELECT unnest($1::text[])", texts)

    def source(self):
        return read_postgres(self.database.url, "SELECT * FROM t", key="id")

    def text_of(self, record):
        return record["name"]


class TestSource(SourceContract):
    @pytest.fixture
    def harness(self, database):
        return Query(database)


TYPED = {
    "boolean": True,
    "bigint": -(2**63),
    "double precision": 0.1 + 0.2,
    "numeric": Decimal("12345678901234567890.05"),
    "text": "é",
    "bytea": b"\0\xff",
    "date": date(2024, 2, 29),
    "time without time zone": time(1, 2, 3, 4),
    "timestamp without time zone": datetime(2024, 5, 6, 7, 8, 9, 10),  # noqa: DTZ001
    "timestamp with time zone": datetime(2024, 5, 6, 7, tzinfo=ZoneInfo("Asia/Kolkata")),
    "interval": timedelta(days=-400, microseconds=1),
    "jsonb": {"tags": ['a"b', "c\nd"], "n": 1},
}


@each_form
def test_values_keep_their_types_there_and_back(database, form):
    rows = [{"id": 1, **TYPED}, {"id": 2, **dict.fromkeys(TYPED)}]
    write(form(rows), write_postgres(database.url, "t"))
    assert database.types("t") == {"id": "bigint"} | {name: name for name in TYPED}
    assert read(read_postgres(database.url, "TABLE t", key="id")) == rows


@each_form
def test_values_are_spelled_for_the_columns_of_an_existing_table(database, form):
    database(
        "CREATE TABLE t (id serial, n int, at timestamp, tags text[], note jsonb, uid uuid, "
        "other text DEFAULT 'kept')"
    )
    uid, at = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", TYPED["timestamp with time zone"]
    tags = ['a"b', "c\\", None, "NULL", "{,}"]
    row = {"n": 2.0, "at": at, "tags": tags, "note": '{"a": 1}', "uid": uid}
    write(form([row]), write_postgres(database.url, "t"))
    assert database("SELECT id, n, at, tags, note, uid::text, other FROM t") == [
        (1, 2, at.astimezone(UTC).replace(tzinfo=None), tags, '{"a": 1}', uid, "kept")
    ]


@each_form
@pytest.mark.parametrize("is_keyed", [False, True])
def test_text_stays_text(database, form, is_keyed):
    name = "a\"b'); DROP TABLE t; -- %s $1 {0} ?"
    texts = ["", None, "\\.", "a\n\\.\nb", "\\N", '"', "a,b\r\n", " 007 ", "1e3", name]
    table = f"{database.schema}.{name}.x"
    sink = write_postgres(database.url, table, [name] * is_keyed)
    write(form([{name: text} for text in texts]), sink)
    quoted = '"' + name.replace('"', '""') + '.x"'
    assert sorted(database(f"TABLE {quoted}"), key=repr) == sorted(zip(texts), key=repr)


@each_form
def test_the_last_row_of_a_key_wins(database, form):
    rows = [{"a": n % 3 or None, "b": "x", "n": n} for n in range(10)]
    write(form(rows), write_postgres(database.url, "t", ["a", "b"]))
    write(form([{"a": None, "b": "x", "new": 0.5}]), write_postgres(database.url, "t", ["b", "a"]))
    assert database("TABLE t ORDER BY n") == [
        (1, "x", 7, None),
        (2, "x", 8, None),
        (None, "x", 9, 0.5),
    ]


@each_form
@pytest.mark.parametrize("key", ["PRIMARY KEY", "PRIMARY KEY DEFERRABLE"])
def test_an_upsert_need_not_repeat_the_required_columns_of_a_known_key(database, form, key):
    database(f"CREATE TABLE t (k int {key}, n int, name text NOT NULL)")
    database("INSERT INTO t VALUES (1, 0, 'one'), (2, 0, 'two')")
    rows = [{"n": n, "k": k} for n, k in enumerate([2, 1, 3, 1])]
    write(form(rows), write_postgres(database.url, "t", "k"))
    assert database("TABLE t ORDER BY k") == [(1, 3, "one"), (2, 0, "two")]
    assert [record for record, _ in dead_letters()] == [{"n": 2, "k": 3}]


@each_form
@pytest.mark.parametrize("keys", ["1 2 1 3 2", "1 01 001 2", "2 02 1 002"])
def test_known_and_new_keys_mix_however_they_are_spelled(database, form, keys):
    database("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, -1), (9, -1)")
    rows = [{"k": k, "n": n} for n, k in enumerate(keys.split())]
    write(form(rows), write_postgres(database.url, "t", "k"))
    assert dict(database("TABLE t")) == {9: -1} | {int(row["k"]): row["n"] for row in rows}


@pytest.mark.parametrize("names", [["a", "b", "n"], ["b", "a"]])
def test_a_large_batch_of_mostly_new_keys_updates_the_others(database, names):
    database("CREATE TABLE t (n int, b text, a int, UNIQUE NULLS NOT DISTINCT (a, b))")
    database("INSERT INTO t SELECT NULL, 'x', nullif(a, 0) FROM generate_series(0, 2999, 7) a")
    rows = pl.select(
        n=pl.int_range(3100), a=(pl.int_range(3100) % 3000).replace(0, None), b=pl.lit("x")
    )
    write(rows.select(names), write_postgres(database.url, "t", ["a", "b"]))
    assert database(f"SELECT {', '.join(names)} FROM t ORDER BY a NULLS FIRST") == (
        rows.tail(3000).sort("a").select(names).rows()
    )


def test_plain_copy_resumes_after_many_new_keys_and_survives_the_next_repeat(database):
    database(
        "CREATE TABLE t (k int PRIMARY KEY, n int); CREATE TABLE updates ();"
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN INSERT INTO updates DEFAULT VALUES; RETURN NULL; END';"
        "CREATE TRIGGER note AFTER UPDATE ON t EXECUTE FUNCTION note()"
    )
    statements = []
    with closing(Run(Table(database, "k"))) as run:
        sink = run.open()
        for n, keys in enumerate([[0, 0], range(1, 20_001), [-1], [-1, -2], [-3]]):
            sink.write(Parcel(sink.prepare_dataframe(pl.DataFrame({"k": keys, "n": n})), n))
            statements.append(len(database("SELECT 1 FROM updates")))
    assert statements == [1, 2, 2, 3, 4]
    assert database("SELECT * FROM t WHERE k <= 0 ORDER BY k") == [
        (-3, 4),
        (-2, 3),
        (-1, 3),
        (0, 0),
    ]


def test_a_small_upsert_does_not_scan_a_large_table(database):
    database("CREATE TABLE t (name text PRIMARY KEY, n int) WITH (autovacuum_enabled = off)")
    database("INSERT INTO t SELECT generate_series(1, 20000)")
    write([{"name": "7", "n": 1}], write_postgres(database.url, "t", "name"))
    query = (
        "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relid = 't'::regclass AND n_tup_upd = 1"
    )
    wait_until(lambda: database(query))
    assert database(query) == [(0,)]


@pytest.mark.parametrize("change", ["DELETE FROM t", "INSERT INTO t VALUES (2, 0)"])
def test_an_upsert_outlasts_another_writer_of_its_keys(database, change):
    database("CREATE TABLE t (k int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 0)")
    harness = Table(database, "k")
    harness.row = lambda name: {"k": int(name[0]), "name": name}
    waiting = "SELECT pid FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
    with closing(Run(harness)) as run, psycopg.connect(database.url) as other:
        run.open()
        run.write(["1"])
        other.execute(change)
        (thread := threading.Thread(target=run.write, args=[["1a", "2b"]])).start()
        wait_until(lambda: database(waiting, other.info.backend_pid))
        other.commit()
        thread.join()
    assert database("TABLE t ORDER BY k") == [(1, "1a"), (2, "2b")]


def test_an_upsert_obeys_row_level_security(database):
    url = database.url_of_user("hunter2")
    database(
        "CREATE TABLE t (k int PRIMARY KEY); ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
        f"CREATE POLICY everyone ON t USING (true); GRANT ALL ON t TO {database.schema}"
    )
    write([{"k": 1}], write_postgres(url, "t", "k"))
    assert database("TABLE t") == [(1,)]


def test_a_null_key_is_refused_by_an_index_that_would_repeat_it(database):
    database("CREATE TABLE t (k int UNIQUE)")
    write([{"k": None}, {"k": 1}, {"k": 1}], write_postgres(database.url, "t", "k"))
    assert database("TABLE t") == [(1,)]
    assert [record for record, _ in dead_letters()] == [{"k": None}]


def test_a_table_with_duplicates_cannot_have_a_key(database):
    database("CREATE TABLE t AS SELECT 1 AS k FROM generate_series(1, 2)")
    with pytest.raises(UsageError, match="needs a unique index"):
        write([{"k": 1}], write_postgres(database.url, "t", "k"))


def test_an_integer_column_takes_only_whole_numbers(database):
    database("CREATE TABLE t (n int)")
    numbers = [Decimal("2.00"), Decimal("sNaN"), Decimal("1e999999"), float("inf"), 2.5, 3.0]
    assert write([{"n": n} for n in numbers], write_postgres(database.url, "t")).dead_letters == 4
    assert database("TABLE t") == [(2,), (3,)]


MIDNIGHT = datetime(2026, 1, 1)  # noqa: DTZ001
NOON = MIDNIGHT.replace(hour=12)


@each_form
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("date", [MIDNIGHT], [NOON, MIDNIGHT.replace(microsecond=1)]),
        ("day", [MIDNIGHT], [NOON]),
        ("date", [], [MIDNIGHT.replace(tzinfo=ZoneInfo("Asia/Kolkata"))]),
        ("date", ["2026-01-01", "2026-01-01T00:00:00Z"], ["2026-01-01 10:00", "20260101T133000"]),
        ("date[]", [[MIDNIGHT, None]], [[MIDNIGHT, NOON]]),
        ("time", ["12:00", "1:00 PM", "12:00Z"], ["2026-01-01 12:00", "12:00+02"]),
        ("timestamp(3)", ["2026-01-01T12:00+00:00"], ["2026-01-01T12:00-00:30", "1/1/26 1:00 EST"]),
        ("float8", [2**60, 10**15 + 1], [2**60 + 1, 2**53 + 1]),
        ("float8", [Decimal("0.1")], [Decimal("0.12345678901234567890123")]),
        ("float8", ["0.10000000000000001", "-Infinity"], ["9007199254740993", "no number at all!"]),
        ("real", [2**24], [2**24 + 1]),
        ("real", [0.1 + 0.2], []),
    ],
)
def test_a_value_that_would_lose_a_part_is_a_dead_letter(database, form, column, good, bad):
    database(f"CREATE DOMAIN day AS date; CREATE TABLE t (n int, v {column})")
    rows = [{"n": n, "v": value} for n, value in enumerate(good + bad)]
    assert write(form(rows), write_postgres(database.url, "t")).dead_letters == len(bad)
    assert database("SELECT n FROM t ORDER BY 1") == list(zip(range(len(good))))


@each_form
def test_long_numbers_in_json_keep_their_digits(database, form):
    json = '{"p": 12345678901234567890.123, "q": 0.1}'
    rows = read(read_postgres(database.url, f"SELECT 1 AS k, '{json}'::jsonb AS j", key="k"))
    assert rows[0]["j"] == {"p": Decimal("12345678901234567890.123"), "q": 0.1}
    write(form(rows), write_postgres(database.url, "t"))
    assert database("SELECT j::text FROM t") == [(json,)]


def test_only_rainbands_own_integer_columns_widen(database):
    database("CREATE TABLE t (theirs int)")
    write([{"ours": 2**60 + 1, "unknown": None}], write_postgres(database.url, "t"))
    write([{"ours": 0.5}, {"theirs": 0.5}, {"unknown": None}], write_postgres(database.url, "t"))
    assert database.types("t") == {"theirs": "integer", "ours": "numeric"}
    assert database("SELECT ours FROM t ORDER BY 1") == [(Decimal("0.5"),), (2**60 + 1,), (None,)]
    assert [record for record, _ in dead_letters()] == [{"theirs": 0.5}]


@each_form
@pytest.mark.parametrize("key", [(), "id"])
def test_refused_rows_are_dead_letters(database, form, key):
    database(
        "CREATE TABLE parents AS SELECT 1 AS id; ALTER TABLE parents ADD PRIMARY KEY (id);"
        "CREATE TABLE t (id int PRIMARY KEY, code varchar(2) NOT NULL, "
        "parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED)"
    )
    rows = [{"id": n, "code": "ok", "parent": 1} for n in range(20)]
    bad = {3: {"code": "long"}, 4: {"code": None}, 9: {"code": "\0"}, 19: {"parent": 2}}
    for n, change in bad.items():
        rows[n] |= change
    assert write(form(rows), write_postgres(database.url, "t", key)).dead_letters == len(bad)
    assert database("SELECT id FROM t ORDER BY 1") == [(n,) for n in range(20) if n not in bad]
    assert [record for record, _ in dead_letters()] == [rows[n] for n in bad]
    assert "violates foreign key" in dead_letters()[-1][1]


def test_rows_with_impossible_columns_are_dead_letters(database):
    bad = [{f"a{n}": True for n in range(1601)}, {"x" * 64: 1}, {"": 1}, {}, {"xmin": 1}]
    rows = [row for each in bad for row in (each, {"ok": 1})]
    assert write(rows, write_postgres(database.url, "t")).dead_letters == len(bad)
    assert database("TABLE t") == [(1,)] * len(bad)


def test_a_user_who_may_only_insert_loses_only_rows_with_new_columns(database):
    url = database.url_of_user("hunter2")
    database(f"CREATE TABLE t (n int); GRANT INSERT ON t TO {database.schema}")
    write([{"n": 1}, {"n": 2, "new": 1}], write_postgres(url, "t"), state="state")
    assert database("TABLE t") == [(1,)]
    assert "only its owner" in dead_letters()[0][1]
    assert not any(b"hunter2" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
    with pytest.raises(UsageError, match="password authentication failed") as raised:
        write([], write_postgres(url.replace("hunter2", "hunter3"), "t"), state="state")
    assert "hunter" not in str(raised.value)


def test_a_final_aggregate_replaces_the_table(database):
    for words in ("aab", "bc"):
        flow = Flow("test")
        counts = flow.read(read_values([{"w": w} for w in words])).key_by("w").agg(n=agg.count())
        counts.write(write_postgres(database.url, "t"))
        flow.run()
    assert database("TABLE t ORDER BY w") == [("b", 1), ("c", 1)]


def test_a_state_from_an_old_copy_is_refused(database):
    for count in (1, 2, 3):
        write([0] * count, write_postgres(database.url, "t"), state="state")
        if count == 1:
            shutil.copytree("state", "copy")
    with pytest.raises(UsageError, match="later copy of this state"):
        write([0, 0], write_postgres(database.url, "t"), state="copy")


def test_a_run_that_hangs_in_its_transaction_does_not_block_the_next(database):
    harness = Table(database)
    harness.forbid("")
    waiting = "SELECT pid FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    with closing(Run(harness)) as run, psycopg.connect(database.url) as blocker:
        stale, parcel = run.open(), run.parcel(numbered(0, 3))
        blocker.execute("LOCK t")
        (thread := threading.Thread(target=stale.write, args=[parcel])).start()
        wait_until(lambda: database(waiting))
        [(pid,)] = database(waiting)
        (opener := threading.Thread(target=run.open)).start()
        wait_until(lambda: (pid,) not in database(waiting))
        blocker.rollback()
        opener.join()
        run.write(numbered(0, 3))
        thread.join()
    assert sorted(harness.names()) == numbered(0, 3)


def test_a_resumed_query_takes_each_key_once_though_the_table_changed(database):
    database("CREATE TABLE t AS SELECT n / 3 AS a, 'x' AS b, n FROM generate_series(0, 11) n")
    query = "SELECT * FROM t WHERE b != $1 -- A comment.\n;"
    source = read_postgres(database.url, query, key=["a", "b"], parameters=["' OR ''='"])
    with closing(source.read(Reading(length=4))) as chunks:
        first = next(chunks)
    assert sorted(row["n"] for row in records_of(source, first)) == [0, 1, 2]
    database("DELETE FROM t WHERE n IN (1, 5); UPDATE t SET n = -n WHERE n IN (0, 7)")
    chunks = source.read(Reading(first.position, 2))
    rest = [row["n"] for chunk in chunks for row in records_of(source, chunk)]
    assert sorted(rest) == [-7, 3, 4, 6, 8, 9, 10, 11]


def test_a_null_key_stops_the_source(database):
    database("CREATE TABLE t AS SELECT 1 AS k")
    read(read_postgres(database.url, "TABLE t", key="k"), state="state")
    database("INSERT INTO t VALUES (NULL)")
    for state in ("state", None):
        with pytest.raises(UsageError, match="null in the key"):
            read(read_postgres(database.url, "TABLE t", key="k"), state=state)


def test_a_key_with_more_rows_than_memory_should_hold_stops_the_source(database, monkeypatch):
    monkeypatch.setattr("rainband.connectors.postgres.source._MAX_KEY_BYTES", 1 << 20)
    query = "SELECT n / $1 AS k, repeat('x', 1000) FROM generate_series(0, 2999) AS n"
    assert len(read(read_postgres(database.url, query, key="k", parameters=[500]))) == 3000
    with pytest.raises(UsageError, match="add a unique column to the key"):
        read(read_postgres(database.url, query, key="k", parameters=[3000]))


def test_a_query_cannot_change_the_database(database):
    database("CREATE SEQUENCE s")
    with pytest.raises(RainbandError, match=r"says: .*read-only"):
        read(read_postgres(database.url, "SELECT nextval('s') AS k", key="k"))


def test_columns_have_their_types_and_an_unreadable_row_is_a_dead_letter(database):
    query = """
        SELECT n, NULL::numeric(9, 2) AS price, day::date, '127.0.0.1'::inet AS host,
            int4range(1, 3) AS span, ARRAY[1.5]::numeric(3, 1)[] AS list
        FROM (VALUES (1, '2024-05-06'), (2, 'infinity'), (3, NULL)) AS v (n, day)
    """
    frame, refused = read_typed(read_postgres(database.url, query, key="n"))
    assert frame.schema["price"] == pl.Decimal(9, 2)
    assert frame.row(0) == (1, None, date(2024, 5, 6), "127.0.0.1", "[1,3)", [Decimal("1.5")])
    assert frame["n"].to_list() == [1, 3]
    assert [(row["n"], row["day"]) for row, _ in refused] == [("2", "infinity")]


def test_a_slow_query_is_the_table_side_of_a_join(database):
    query = "SELECT n AS id, 'user-' || n AS name FROM generate_series(1, 500) n, pg_sleep(0.2)"
    flow, rows = Flow("test"), []
    users = flow.read(read_postgres(database.url, query, key="id"))
    clicks = flow.read(read_values([{"id": 500}, {"id": 501}]))
    clicks.join(users, on="id", how="left").write(write_list(rows))
    flow.run()
    assert rows == [{"id": 500, "name": "user-500"}, {"id": 501, "name": None}]


def test_an_outage_that_outlasts_the_patience_stops_the_job(database):
    url = database.url_of_user("hunter2")
    harness = Table(database)
    harness.sink = lambda: write_postgres(url, "t", patience_secs=0.1)
    with closing(Run(harness)) as run:
        run.open()
        database(f"ALTER ROLE {database.schema} NOLOGIN")
        ending = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = $1"
        database(ending, database.schema)
        with pytest.raises(RainbandError, match=r"Stopped after trying for 0\.1 s"):
            run.write(["a"])


@pytest.mark.parametrize("kills", [1, pytest.param(10, marks=pytest.mark.long)])
def test_kills_and_an_outage_lose_and_repeat_nothing(database, kills):
    count = 3000 * (kills + 1)
    database(f"CREATE TABLE numbers AS SELECT generate_series(1, {count}) AS n")
    database("CREATE TABLE copied (n int CHECK (n % 97 != 0), twice int)")
    environment = {"TARGET": "postgres", "DATABASE_URL": database.url, "PAUSE_SECS": "0.02"}

    def await_more_rows():
        before = database("SELECT count(*) FROM copied")
        wait_until(lambda: process.poll() or database("SELECT count(*) FROM copied") > before)
        assert process.poll() is None, process.stderr.read()

    for kill in range(kills):
        with copying(f"--workers={kill % 2 + 1}", **environment) as process:
            await_more_rows()
    with copying(**environment) as process:
        await_more_rows()
        with killed("postgres"):
            await_line(process, "Trying again")
        assert "went to the dead letters" in process.communicate()[1]
    good = [(n, 2 * n) for n in range(1, count + 1) if n % 97]
    assert database("TABLE copied ORDER BY n") == good
    assert [record["n"] for record, _ in dead_letters("copier")] == list(range(97, count + 1, 97))
