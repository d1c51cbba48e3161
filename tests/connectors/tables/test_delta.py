import os
import shutil
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from deltalake import DeltaTable, Field, Schema, write_deltalake

from rainband import UsageError
from rainband.connectors import write_delta
from rainband.connectors.delta.compaction import target_size
from rainband.connectors.delta.storage import TableStorage
from tests.brokers import free_port, killed, unique_name, wait_until
from tests.connectors.contract import Run, TableContract, TableHarness, numbered
from tests.connectors.tables.support import await_line, copying, dead_letters, write

each_form = pytest.mark.parametrize("form", [list, pl.DataFrame], ids=["rows", "frame"])


def stored(path="t"):
    return pl.DataFrame(DeltaTable(path).scan())


def count_in(path):
    return DeltaTable(path).count() if DeltaTable.is_deltatable(path) else 0


def on_s3():
    return f"{os.environ['RAINBAND_S3']}/{unique_name()}"


class Table(TableHarness):
    is_ordered = False

    def __init__(self, path="t"):
        self.path = path

    def sink(self):
        return write_delta(self.path)

    def names(self):
        return stored(self.path)["name"].to_list()

    def forbid(self, name):
        table = DeltaTable.create(self.path, Schema([Field("name", "string")]))
        table.alter.add_constraint({"allowed": f"name != '{name}'"})


class TestFolder(TableContract):
    @pytest.fixture
    def harness(self):
        return Table()


@pytest.mark.servers
class TestS3(TableContract):
    @pytest.fixture
    def harness(self):
        return Table(on_s3())


@pytest.mark.parametrize(
    ("check", "kept"),
    [
        ("signum(n) > 0", [3, 5]),  # Polars lacks the function.
        ("n / 2 = 1", [3]),  # Polars would not round.
        ("15 / n > 0", [3, 5]),  # The check fails for 0.
        ("n > -9", [-1, 0, 3, 5]),
    ],
)
def test_a_row_that_breaks_any_check_is_a_dead_letter(check, kept):
    DeltaTable.create("t", Schema([Field("n", "long")])).alter.add_constraint({"c": check})
    numbers = [3, 0, -1, 5]
    write([{"n": n} for n in numbers], write_delta("t"))
    assert sorted(stored()["n"]) == kept
    assert [row["n"] for row, _ in dead_letters()] == [n for n in numbers if n not in kept]


def test_each_dead_letter_names_the_check_that_it_breaks():
    checks = {"a": "15 / n > 0", "b": "n < 5"}
    DeltaTable.create("t", Schema([Field("n", "long")])).alter.add_constraint(checks)
    write([{"n": n} for n in (3, 0, 5)], write_delta("t"))
    assert stored()["n"].to_list() == [3]
    assert [(row["n"], "n < 5" in why) for row, why in dead_letters()] == [(0, False), (5, True)]


@each_form
def test_values_keep_their_types(form):
    kept = {
        "flag": True,
        "n": -(2**63),
        "x": 0.1,
        "price": Decimal("19.90"),
        "text": "é",
        "raw": b"\0\xff",
        "day": date(2024, 2, 29),
        "local": datetime(2024, 5, 6, 7, 8, 9, 10),  # noqa: DTZ001
        "at": datetime(2024, 5, 6, 7, tzinfo=ZoneInfo("Asia/Kolkata")),
        "nested": {"tags": ["a"], "items": [{"n": 1}]},
    }
    row = kept | {"clock": time(1, 2, 3), "took": timedelta(seconds=90)}
    for _ in range(2):
        assert not write(form([row]), write_delta("t")).dead_letters
    assert stored().to_dicts() == [kept | {"clock": "01:02:03", "took": "PT90S"}] * 2


def test_types_that_delta_lacks_are_converted():
    df = pl.select(
        hash=pl.lit(2**64 - 1, pl.UInt64),
        count=pl.lit(2**32 - 1, pl.UInt32),
        at=pl.lit(1_999, pl.Int64).cast(pl.Datetime("ns", "Europe/Berlin")),
        kind=pl.lit("a", pl.Categorical),
        pair=pl.lit([255, 2], pl.Array(pl.UInt8, 2)),
        map=pl.Series([{"a": 1}], dtype=pl.Map(pl.String, pl.UInt8)),
    )
    for _ in range(2):
        write(df, write_delta("t"))
    at = datetime(1970, 1, 1, microsecond=1, tzinfo=UTC)
    assert stored().rows() == [(2**64 - 1, 2**32 - 1, at, "a", [255, 2], {"a": 1})] * 2


@each_form
def test_columns_and_fields_are_added_once_they_have_a_type(form):
    write(form([{"n": 1, "later": None, "ids": [], "s": {"a": 1, "b": None}}]), write_delta("t"))
    write(form([{"n": 2.0, "later": 0.5, "ids": [7], "s": {"b": "x"}}]), write_delta("t"))
    assert stored().sort("n").rows() == [
        (1, {"a": 1, "b": None}, None, None),
        (2, {"a": None, "b": "x"}, 0.5, [7]),
    ]


@each_form
def test_rows_that_do_not_fit_are_dead_letters(form):
    struct = pl.Schema({"s": pl.Struct({"a": pl.Int64})})
    fields = [Field("id", "long", nullable=False), Field("n", "byte"), Field("p", "string")]
    DeltaTable.create("t", Schema([*fields, *Schema.from_arrow(struct).fields]), partition_by="p")
    changes = [
        {"id": None},
        {"n": 1.5},
        {"n": 128.0},
        {"N": 1},
        {"s": {"a": 0.5, "A": None}},
        {"s": {"a": 1.0, "A": 1}},
        {"p": "é" * 50},
    ]
    good = {"id": 0, "n": 1.0, "p": "a/b", "N": None, "s": {"a": 1.0, "A": None}}
    bad = [good | change for change in changes]
    write(form([row for each in bad for row in (good, each)]), write_delta("t"))
    assert stored().rows() == [(0, 1, "a/b", {"a": 1})] * len(bad)
    assert [record for record, _ in dead_letters()] == bad


def test_a_repeat_refuses_the_same_rows_though_the_write_added_their_column():
    harness = Table()
    harness.row = lambda row: row
    with closing(Run(harness)) as run:
        run.open()
        run.write([{"name": "a"}])
        for _ in range(2):
            run.open().write(run.parcel([{"n": 1}, {"n": "2"}]))
            assert [row for row, _ in run.rejected] == [{"n": "2"}]
    assert stored()["n"].drop_nulls().to_list() == [1]


def test_a_row_with_nothing_to_store_cannot_start_a_table():
    assert write([{"p": "a", "n": None}], write_delta("t", "p")).dead_letters == 1
    write([{"n": 1, "p": None}], write_delta("t", "p"))
    assert stored().to_dicts() == [{"n": 1, "p": None}]


@each_form
def test_a_misspelt_partition_column_starts_no_table(form):
    write(form([{"p": 1, "n": 1}]), write_delta("t", "typo"))
    [(_, reason)] = dead_letters()
    assert "lacks the partition columns ['typo']: it has ['p', 'n']" in reason
    assert not DeltaTable.is_deltatable("t")


def test_a_float_can_be_too_long_for_a_partition():
    rows = [{"p": p, "n": 1} for p in (0.5, 1e300, 1e-300)]
    assert write(rows, write_delta("t", "p")).dead_letters == 2
    assert stored()["p"].to_list() == [0.5]


def test_an_existing_table_keeps_its_partitions_and_rows():
    write_deltalake("t", pl.DataFrame({"p": [1], "n": [1]}), partition_by="p")
    write([{"p": 2, "n": 2}], write_delta("t"))
    assert sorted(path.name for path in Path("t").glob("p=*")) == ["p=1", "p=2"]
    with pytest.raises(UsageError, match=r"partitioned by \['p'\]"):
        write([], write_delta("t", "n"))
    assert stored().sort("n").rows() == [(1, 1), (2, 2)]


def test_a_whole_table_replaces_every_partition_and_leaves_nothing_staged():
    harness = Table()
    harness.sink, harness.row = lambda: write_delta("t", "p"), lambda n: {"p": n, "name": n}
    with closing(Run(harness, replaces=True)) as run:
        run.open()
        for names in ("ab", "bc"):
            run.write(names)
            run.finish()
    assert stored().sort("p").rows() == [("b", "b"), ("c", "c")]
    assert DeltaTable("t").metadata().partition_columns == ["p"]
    assert not list(Path("t").glob("_rainband*"))


@pytest.mark.parametrize("values", [["a/b", None], [date(2024, 5, 6), None], [True, False]])
def test_frequent_commits_leave_few_files(values, caplog):
    harness = Table()
    harness.sink, harness.row = (
        lambda: write_delta("t", "p"),
        lambda n: {"p": values[n % 2], "n": n},
    )
    with closing(Run(harness, is_endless=True)) as run:
        run.open()
        for n in range(0, 22, 2):
            run.write([n, n + 1])
            run.sink.close()  # Waits for the merging.
        assert len(DeltaTable("t").file_uris()) == 2
        run.write([22, 23])
        run.finish()
    assert len(DeltaTable("t").file_uris()) == 2
    assert stored().sort("n").rows() == [(values[n % 2], n) for n in range(24)]
    assert not caplog.text


def test_merging_rewrites_a_row_only_a_few_times():
    sizes, written, rewritten = [], 0, 0
    for _ in range(10_000):
        sizes.append(50_000)
        written += sizes[-1]
        if target := target_size(sizes, 10):
            small = sum(size for size in sizes if size < target)
            sizes = [size for size in sizes if size >= target]
            sizes += [target] * (small // target) + [small % target]
            rewritten += small
    assert rewritten < 5 * written
    assert sum(size < 64 << 20 for size in sizes) < 30


def test_a_run_that_hung_just_before_its_commit_adds_nothing(monkeypatch):
    harness, commit = Table(), TableStorage.commit
    with closing(Run(harness)) as run:
        stale = run.open()
        run.write(numbered(0, 1))

        def commit_after_the_next_run(*args):
            monkeypatch.setattr(TableStorage, "commit", commit)
            run.open()
            run.write(numbered(1, 3))
            commit(*args)

        monkeypatch.setattr(TableStorage, "commit", commit_after_the_next_run)
        stale.write(run.parcel(numbered(1, 3)))
    assert sorted(harness.names()) == numbered(0, 3)


def test_a_state_from_an_old_copy_is_refused():
    for count in (1, 2, 3):
        write([0] * count, write_delta("t"), state="state")
        if count == 1:
            shutil.copytree("state", "copy")
    with pytest.raises(UsageError, match="later copy of this state"):
        write([0, 0], write_delta("t"), state="copy")


@pytest.mark.parametrize("url", ["s3://key:hun/ter2@bucket/t", "az://c/t?sig=ter2", "ftp://ter2"])
def test_a_url_with_a_secret_or_another_scheme_is_refused(url):
    with pytest.raises(UsageError) as raised:
        write_delta(url)
    assert "ter2" not in str(raised.value)


@pytest.mark.servers
def test_a_wrong_bucket_secret_or_endpoint_is_not_awaited(monkeypatch):
    with pytest.raises(UsageError, match=r"s3://missing/t: The bucket does not exist\.$"):
        write([1], write_delta("s3://missing/t"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(UsageError, match=r"S3 denied access.*AWS_SECRET_ACCESS_KEY") as raised:
        write([1], write_delta(on_s3()))
    assert "hunter2" not in str(raised.value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UsageError, match="Check the endpoint"):
        write([1], write_delta(on_s3()))


@pytest.mark.servers
@pytest.mark.parametrize("kills", [1, pytest.param(10, marks=pytest.mark.long)])
def test_kills_and_an_outage_lose_and_repeat_nothing(kills):
    count, url = 2000 * (kills + 1), on_s3()
    pl.select(n=pl.int_range(count)).write_ndjson("numbers.jsonl")
    environment = {"TARGET": url, "PAUSE_SECS": "0.02"}

    def await_more_rows():
        before = count_in(url)
        wait_until(lambda: process.poll() is not None or count_in(url) > before)
        assert process.poll() is None, process.stderr.read()

    for kill in range(kills):
        with copying(f"--workers={kill % 2 + 1}", **environment) as process:
            await_more_rows()
    with copying(**environment) as process:
        await_more_rows()
        with killed("s3", port=int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])):
            await_line(process, "is unavailable")
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert stored(url).sort("n").rows() == [(n, 2 * n) for n in range(count)]
    assert len(DeltaTable(url).file_uris()) == 1
