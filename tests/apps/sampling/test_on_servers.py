"""With a real Kafka and a real Redis, on both engines."""

import json
import os
import signal

import pytest

from rainband.apps.sampling import Sampler
from rainband.engines.storm import Cluster
from tests.apps.sampling.support import expected, lines_of, running, write
from tests.brokers import killed, unique_name
from tests.connectors.test_kafka import Topic
from tests.engines.support import command, parent_of, stats, wait_until

SAMPLE_ARGS = "--size=50", "--seed=7"


def new_state():
    return f"--state={os.environ['RAINBAND_REDIS']}?name={unique_name()}"


class Numbers(Topic):
    def __init__(self):
        super().__init__(partitions=3)
        self.url, self.sent = f"kafka://{self.brokers}/{self.name}", []

    def more(self, count):
        rows = [{"n": n} for n in range(len(self.sent), len(self.sent) + count)]
        self.send({"value": json.dumps(row), "partition": row["n"] % 3} for row in rows)
        self.sent += rows

    def expected(self):
        sampler = Sampler(50, seed=7)
        for partition in range(3):
            sampler.add(self.sent[partition::3], source=f"0 {partition:06}")
        return sampler.samples()[0].rows


@pytest.mark.servers
def test_partitions_are_sampled_across_kills_of_the_job_and_of_redis(rainband, tmp_path):
    topic, state = Numbers(), new_state()
    topic.more(6000)
    bounded = rainband("sample", topic.url, *SAMPLE_ARGS).stdout
    assert bounded.splitlines() == list(map(json.dumps, topic.expected()))
    recent = rainband("sample", topic.url, *SAMPLE_ARGS, "--window=10ms").stdout
    assert sorted(json.loads(line)["n"] for line in recent.splitlines()) == [*range(5990, 6000)]

    args = topic.url, *SAMPLE_ARGS, "--follow", state, "--sites=3", "--coordinators=2"
    with running(tmp_path, *args) as run:
        run.answer_when(lambda answer: answer["estimate"])
        topic.more(6000)
    with running(tmp_path, *args) as run:
        run.answer_when(lambda answer: answer["rows"] == topic.expected())
        with killed("redis"):
            topic.more(6000)
        run.answer_when(lambda answer: answer["rows"] == topic.expected())
        assert list(map(json.loads, run.stop())) == topic.expected()


@pytest.mark.storm
def test_files_go_to_storm_and_the_same_sample_comes_back(rainband, tmp_path):
    sources = [lines_of("a", 50_000), lines_of("b", 400)]
    for name, rows in zip("ab", sources, strict=True):
        write(tmp_path / f"{name}.txt", rows)
    args = (
        "sample",
        tmp_path / "a.txt",
        "b.txt",
        *SAMPLE_ARGS,
        f"--storm={os.environ['RAINBAND_STORM']}",
    )
    assert "--state redis://" in rainband(*args, status=2).stderr
    done = rainband(*args, new_state(), "--coordinators=2", "-o", "rainband.batch.size=2000")
    assert done.stdout.splitlines() == expected(sources, 50)


@pytest.mark.storm
@pytest.mark.long
def test_a_topic_on_storm_survives_the_death_of_its_worker(rainband):
    topic, state, nimbus = Numbers(), new_state(), os.environ["RAINBAND_STORM"]
    topic.more(6000)

    def has_the_sample():
        return json.loads(command("call", "sample").stdout)["rows"] == topic.expected()

    rainband("sample", topic.url, *SAMPLE_ARGS, "--follow", state, f"--storm={nimbus}", "--sites=2")
    try:
        wait_until(has_the_sample, "the sample")
        monitor = Cluster(nimbus).monitor("sample")
        estimate, table = (
            json.loads(monitor.call(panel.function, "", 60)) for panel in monitor.panels
        )
        assert (estimate["value"], table["total"]) == (pytest.approx(6000, rel=0.4), 50)

        worker = parent_of(stats("sample")["sources"]["tasks"][0]["pid"])
        topic.more(6000)
        os.kill(worker, signal.SIGKILL)
        topic.more(6000)

        def saved():
            return list(map(json.loads, rainband("sample", state).stdout.splitlines()))

        wait_until(lambda: saved() == topic.expected(), "the sample", secs=240)
    finally:
        command("kill", "sample", "--wait=0")


@pytest.mark.hadoop
def test_it_reads_from_hdfs_and_writes_to_it(rainband, hdfs):
    sources = [[f'{n},"{part}\nof two"' for n in range(3000)] for part in range(2)]
    for part, rows in enumerate(sources):
        (hdfs / f"part-{part}.csv").write_text("\n".join(["n,note", *rows, ""]))
    rainband("sample", hdfs / "part-*.csv", *SAMPLE_ARGS, "--out", hdfs / "sample.csv")
    assert (hdfs / "sample.csv").read_text() == "\n".join(["n,note", *expected(sources, 50), ""])
    rainband("sample", hdfs / "sample.csv", *SAMPLE_ARGS, "--out", hdfs / "sample.parquet")
    assert len(rainband("sample", hdfs / "sample.parquet", *SAMPLE_ARGS).stdout.splitlines()) == 50
