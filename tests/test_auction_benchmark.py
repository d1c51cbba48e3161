from datetime import UTC, datetime

import polars as pl
import pytest
from click.testing import CliRunner

from benchmarks.auctions import main
from benchmarks.measure import Cost
from benchmarks.nexmark.answers import difference
from benchmarks.nexmark.contenders import checked, right_answer
from benchmarks.nexmark.events import write_events
from benchmarks.nexmark.figures import query_rows
from benchmarks.nexmark.queries import QUERIES
from benchmarks.nexmark.shapes import SHAPES
from benchmarks.tables import read_tables

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
RIGHT = pl.DataFrame({"id": [1, 2, 2], "start": [NOON] * 3, "mean": [0.3, 1e8, 1e8]})


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    write_events(folder := tmp_path_factory.mktemp("auctions"), 20_000)
    return folder


def run(*args):
    result = CliRunner().invoke(main, ["--rounds=1", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def labels(result):
    return {
        name: [next(iter(row.values())).strip("`") for row in rows]
        for name, rows in read_tables(result.stdout).items()
    }


def test_every_query_with_column_steps(events):
    result = run("columns", "--input", events, "--format=parquet", "--alone")
    assert labels(result) == {"auctions-parquet": list(QUERIES)}


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_text_formats_against_duckdb(events, file_format):
    result = run("columns", "--input", events, "--format", file_format, "-qconvert", "-qenrich")
    assert labels(result) == {f"auctions-{file_format}": ["convert", "enrich", "Geometric mean"]}


def test_every_query_with_functions(events):
    result = run("functions", "--input", events, "--alone")
    assert labels(result) == {"auctions-functions": list(QUERIES)}


@pytest.mark.parametrize(
    "shapes", [["nested_rows", "two_workers"], pytest.param(list(SHAPES), marks=pytest.mark.long)]
)
def test_shapes(tmp_path, shapes):
    chosen = [f"--query={shape}" for shape in shapes]
    result = run("shapes", "--events=20000", "--keep-in", tmp_path, "--alone", *chosen)
    assert labels(result) == {"auctions-shapes": shapes}


@pytest.mark.servers
def test_a_kafka_topic_against_the_bare_client(events):
    assert len(labels(run("kafka", "--input", events))["auctions-kafka"]) == 2


def test_a_missing_flink_is_skipped_with_the_remedy(monkeypatch):
    monkeypatch.delenv("RAINBAND_FLINK", raising=False)
    result = run("flink")
    assert not result.stdout
    assert "--flink" in result.stderr


def test_another_version_must_be_where_it_is_said_to_be(tmp_path):
    result = CliRunner().invoke(main, ["functions", "--before", str(tmp_path)])
    assert result.exit_code == 2


def test_generated_events_have_the_proportions_and_disorder_of_nexmark(events):
    people, auctions, bids = (
        pl.read_parquet(events / f"{table}.parquet") for table in ("person", "auction", "bid")
    )
    assert (len(people), len(auctions), len(bids)) == (400, 1_200, 18_400)
    assert 1.9 < (bids["at"].cum_max() - bids["at"]).max().total_seconds() < 2
    assert 0.48 < (bids["auction"] % 100 == 0).mean() < 0.55
    assert set(bids["auction"]) <= set(auctions["id"])
    assert set(bids["bidder"]) | set(auctions["seller"]) <= set(people["id"])
    assert [name for name, sql in QUERIES.items() if right_answer(sql, events).is_empty()] == []


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("rows", "is_right"),
    [
        pytest.param(RIGHT.reverse().with_columns(end=0), True, id="reordered"),
        pytest.param(RIGHT.with_columns(mean=pl.Series([0.1 + 0.2, 1e8, 1e8])), True, id="rounded"),
        pytest.param(RIGHT.with_columns(mean=pl.Series([0.30001, 1e8, 1e8])), False, id="float"),
        pytest.param(RIGHT.with_columns(pl.col("start").dt.offset_by("1ms")), False, id="time"),
        pytest.param(RIGHT[[0, 0, 1]], False, id="other-repeat"),
        pytest.param(RIGHT.head(2), False, id="lost-row"),
        pytest.param(RIGHT.drop("mean"), False, id="lost-column"),
    ],
)
def test_only_order_and_rounding_may_differ(tmp_path, suffix, rows, is_right):
    file = tmp_path / f"answer.{suffix}"
    (rows.write_parquet if suffix == "parquet" else rows.write_ndjson)(file)
    assert (difference([file], RIGHT) is None) == is_right


def test_a_program_that_writes_nothing_stops_the_benchmark():
    def idle(scratch):
        (scratch / "log.errors").touch()
        return Cost(1, 1, 1)

    with pytest.raises(SystemExit, match="Wrong answer: idle"):
        checked("idle", idle, RIGHT)


@pytest.mark.parametrize(
    ("as_speed", "heading", "ratios"),
    [
        (False, "Time against Peer", ["2.00×", "8.00×", "4.00×"]),
        (True, "Speed against Peer", ["0.50×", "0.12×", "0.25×"]),
    ],
)
def test_ratios_end_with_their_geometric_mean(as_speed, heading, ratios):
    def runs(secs):
        return {"Rainband": lambda: Cost(secs, 0, 0), "Peer": lambda: Cost(1, 0, 0)}

    rows = query_rows([("a", runs(2)), ("b", runs(8))], rounds=1, as_speed=as_speed)
    assert [row[heading] for row in rows] == ratios
