"""A running flow's watermarks in /metrics, and in `rainband stats`."""

import json
import time
from operator import itemgetter

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from rainband import Flow, Job
from rainband.cli import storm
from rainband.connectors import write_list
from rainband.core.runtime.metrics import Counts, Meter
from rainband.engines.storm import Cluster
from rainband.engines.storm.nimbus import Executor, TopologyInfo, TopologySummary
from rainband.engines.storm.status import TaskStats, TopologyStats
from rainband.flow.source import Chunk, Source
from tests.engines.support import overview_when, running
from tests.web.monitors import NOON, served

START = NOON.timestamp()
ODD_NAME = 'caf\udce9 "1".log'


class TwoFiles(Source):
    """One file has been read to 5 minutes past noon. The other is at noon, and has a backlog."""

    is_endless = True

    def read(self, reading):
        splits = {"quick.log": 0, ODD_NAME: 7}
        times = [START + 299, START + 300, START]
        yield Chunk([{"at": at} for at in times], 1, splits=splits, split_numbers=[0, 0, 1])
        while True:
            time.sleep(0.01)
            yield Chunk([], 1, splits=splits)


@pytest.fixture(scope="module")
def job():
    """Both sides of its join read the same splits."""
    flow = Flow("logs")
    lines = flow.read(TwoFiles(), name="lines").key_by(len)
    pairs = lines.join(lines, within="1m", time=itemgetter("at"), lateness="10s", name="pairs")
    minutes = pairs.key_by(len).tumbling("1m", time=lambda pair: pair.left["at"], name="minutes")
    minutes.count().write(write_list([]))
    with running(job := Job(flow)):
        overview_when(
            job.monitor(),
            lambda overview: sum(bool(step.latest) for step in overview.event_time) == 2,
        )
        yield job


def test_metrics_have_one_series_for_each_step_and_split(job):
    with served(job.monitor()) as client:
        families = text_string_to_metric_families(client.get("/metrics").text)
        assert "event time" not in str(client.get("/api/overview").json()["metrics"])
    samples = [
        sample for family in families for sample in family.samples if "step" in sample.labels
    ]
    values = {
        (
            name.removeprefix("rainband_"),
            *(labels[key] for key in sorted(labels) if key != "topology"),
        ): value
        for name, labels, value, *_ in samples
    }
    assert len(values) == len(samples)
    slow, quick = (("lines", name, "pairs") for name in (r'caf\udce9 "1".log', "quick.log"))
    assert values["watermark_timestamp_seconds", "pairs"] == START - 10
    assert values["watermark_lag_seconds", "pairs"] == 310
    assert values["watermark_held_by_step", "minutes", "pairs"] == 1
    for name, expected in {
        "split_watermark_timestamp_seconds": (START - 10, START + 290),
        "split_lag_records": (7, 0),
        "split_holds_watermark": (1, 0),
    }.items():
        assert (values[name, *slow], values[name, *quick]) == expected


def test_stats_prints_the_watermarks_that_tasks_send_as_json(job, monkeypatch):
    reported = [task for tasks in job.report().metrics.values() for task in tasks]
    tasks = {
        task: TaskStats(task, "stage", "running", Counts(), 0, False, metrics, None, 1, Meter())
        for task, metrics in enumerate(json.loads(json.dumps(reported)))
    }
    info = TopologyInfo([Executor("stage", range(len(tasks)), "worker", 1, {}, 0, 0)], [])
    stats = TopologyStats(TopologySummary("id", "logs", "ACTIVE", 1, 1, 1), info, tasks, {})
    monkeypatch.setattr(Cluster, "stats", lambda *_: stats)
    output = (
        CliRunner()
        .invoke(storm.stats, ["logs", "--storm", "127.0.0.1:6627"], catch_exceptions=False)
        .output
    )
    assert "pairs: watermark 2024-05-01 11:59:50 UTC, 0:05:10 behind the latest event" in output
    (holder,) = (line for line in output.splitlines() if line.endswith("holds the step"))
    assert holder.startswith('lines caf\ufffd "1".log  2024-05-01 11:59:50 UTC    7')
    assert "It waits for the step 'pairs'." in output
    assert "event time =" not in output
