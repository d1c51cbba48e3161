"""The command on real logs and real servers, compared with DuckDB and Apache Pig."""

import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from servers.pig import pig_command
from tests.apps.campaigns.test_campaigns import ROWS, SCORES, lines, objects
from tests.brokers import unique_name
from tests.connectors.test_kafka import Topic

PIG_SCRIPT = Path(__file__).parents[3] / "benchmarks" / "campaigns.pig"
LOGS = {
    "talkingdata_clicks.csv.gz": ("user", "channel", "app", "installed"),
    "zozo_impressions.csv.gz": ("user_segment", "campaign", "product", "clicked"),
}
ROLES = ("cookie", "campaign", "product", "click")


def scores(rainband, *args):
    rows = map(json.loads, rainband("campaigns", *args, "--out=-").stdout.splitlines())
    return [tuple(value for name, value in row.items() if name != "end") for row in rows]


def by_duckdb(table, cookie, campaign, product, click, *, hourly=False):
    clicks = f'count(DISTINCT ("{cookie}", {product})) FILTER ({click}::BOOLEAN)'
    hour = "time[:13] || ':00:00Z', " if hourly else ""
    figures = f"{clicks}, count(*), {clicks} / count(*)"
    query = f"SELECT {hour}{campaign}, {figures} FROM {table} GROUP BY ALL ORDER BY ALL"
    with duckdb.connect() as database:
        return database.sql(query).fetchall()


@pytest.fixture(scope="module")
def generated(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    subprocess.run(
        [sys.executable, data.parent / "tools" / "make_workloads.py", folder, "0.25"], check=True
    )
    return folder / "clicks.txt"


@pytest.mark.real_data
def test_the_worked_example(rainband, data):
    assert scores(rainband, data / "ads" / "reference_14.txt") == [
        ("campaign10", 0, 2, 0.0),
        ("campaign6", 2, 4, 0.5),
        ("campaign7", 4, 7, 0.5714285714285714),
        ("campaign8", 1, 1, 1.0),
    ]


@pytest.mark.real_data
@pytest.mark.parametrize("hourly", [False, True])
@pytest.mark.parametrize("log", LOGS)
def test_real_logs_agree_with_duckdb(rainband, data, log, hourly):
    path, names = data / "ads" / log, LOGS[log]
    options = [f"--{role}-column={name}" for role, name in zip(ROLES, names, strict=True)]
    expected = by_duckdb(f"read_csv('{path}', all_varchar=true)", *names, hourly=hourly)
    assert scores(rainband, path, *options, *["--window=1h"] * hourly) == expected


@pytest.mark.real_data
@pytest.mark.parametrize("workers", [1, 2])
def test_generated_clicks_agree_with_duckdb(rainband, generated, workers):
    table = (
        f"read_csv('{generated}', header=false, delim=' ', all_varchar=true, names={list(ROLES)})"
    )
    assert scores(rainband, generated, f"--workers={workers}") == by_duckdb(table, *ROLES)


@pytest.mark.servers
def test_generated_clicks_agree_with_pig(rainband, generated, tmp_path):
    pig = pig_command(PIG_SCRIPT, tmp_path, input=generated, output=tmp_path / "table")
    subprocess.run(pig, check=True, capture_output=True)
    rows = (
        line.split()
        for part in tmp_path.glob("table/part-*")
        for line in part.read_text().splitlines()
    )
    expected = sorted((name, int(clicks), int(shown)) for name, clicks, shown in rows)
    assert len(expected) == 100
    assert [score[:3] for score in scores(rainband, generated)] == expected


@pytest.mark.servers
def test_files_today_and_kafka_tomorrow(rainband, tmp_path):
    (tmp_path / "clicks.txt").write_text(lines(rows=ROWS[:1]))
    scores(rainband, "clicks.txt", "--state=state")
    topic, out = Topic(partitions=2), Topic()
    topic.send({"value": line} for line in lines(rows=ROWS[1:4]).splitlines())
    topic.add(objects()[4:])
    url = f"kafka://{topic.brokers}/{topic.name}"
    rainband("campaigns", url, "--state=state", f"--out=kafka://{out.brokers}/{out.name}")
    assert scores(rainband, url, "--state=state") == SCORES
    assert len(out.everything()) == len(SCORES)


@pytest.mark.storm
@pytest.mark.long
def test_on_storm(rainband, tmp_path):
    (path := tmp_path / "clicks.txt").write_text(lines())
    state = f"--state={os.environ['RAINBAND_REDIS']}?name={unique_name()}"
    assert scores(rainband, path, state, "--storm", os.environ["RAINBAND_STORM"]) == SCORES
