"""The topologies in examples/published give exactly the scores of `StoryDetector("lsh")`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from random import Random

import msgspec
import pytest

from examples.published.ad_hoc import AdHoc
from examples.published.baseline import Baseline
from examples.published.maximum_scalability import MaximumScalability
from rainband import RainbandError
from rainband.apps.stories import Deletion, StoryDetector
from rainband.apps.stories.demo import demo_posts
from rainband.connectors.posts import PostReader
from rainband.engines.storm import Cluster
from rainband.testing import TopologyDriver
from tests.apps.stories.streams import chatter
from tests.engines.support import cluster_folder, command, worker_files

FOLDER = Path(__file__).parents[3] / "examples" / "published"
WINDOW = 700
"""The demo fills it, and halves the vocabulary five times."""
SPLIT_STAGES = ["tables", "cosines", "recent", "partial_counts", "partial_vectors"]
BOLTS = [*SPLIT_STAGES, "words", "frequencies", "vectors", "collisions", "best", "novelty", "write"]


def scores_of(events, **options):
    verdicts = StoryDetector("lsh", **{"window": WINDOW} | options).process(events)
    return [{"id": each.id, "novelty": each.novelty} for each in verdicts]


def written(path):
    return list(map(json.loads, Path(path).read_bytes().splitlines()))


def driver_of(topology, **config):
    return TopologyDriver(topology, config={"window": WINDOW, "block": 150} | config)


@pytest.fixture(scope="module")
def expected():
    return scores_of(demo_posts())


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("topology", "tasks"),
    [
        (Baseline, []),
        (AdHoc, [1, 1, 1]),
        (AdHoc, [18, 12, 18]),
        (MaximumScalability, [18, 8, 12, 4, 4]),
        (MaximumScalability, [37, 5, 7, 3, 1]),
    ],
)
def test_task_counts_change_no_score(topology, tasks, expected):
    counts = dict(zip(SPLIT_STAGES, tasks, strict=False))
    driver = driver_of(topology, **{f"tasks.{stage}": count for stage, count in counts.items()})
    assert {stage: len(driver.instances(stage)) for stage in counts} == counts
    driver.run()
    assert written("novelty.jsonl") == expected


def test_two_workers_change_no_score(rainband, expected):
    options = [f"-owindow={WINDOW}", "-oblock=100", "-otasks.tables=3", "-ooutput=out.jsonl"]
    rainband("run", FOLDER / "maximum_scalability.py", "--workers=2", *options)
    assert written("out.jsonl") == expected


@pytest.mark.parametrize("topology", [Baseline, MaximumScalability])
def test_deletions_repeats_the_horizon_and_crowded_buckets(topology):
    random, records = Random(1), []
    for number, post in enumerate(chatter(3000, words=40)):
        time = post.time + number * timedelta(minutes=9)  # So the horizon is 2,016 posts back.
        records.append(jetstream_record("create", post.id, time, post.text))
        if number % 9 == 0:
            earlier = str(random.randint(max(number - 300, 0), number))
            records.append(jetstream_record(random.choice(["create", "delete"]), earlier, time, ""))
    Path("posts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    events = list(PostReader("posts.jsonl"))
    assert sum(isinstance(event, Deletion) for event in events) > 100
    driver_of(topology, input="posts.jsonl", window=2500, seed=3).run()
    assert written("novelty.jsonl") == scores_of(events, window=2500, seed=3)


def jetstream_record(operation, key, time, text):
    commit = {"operation": operation, "collection": "app.bsky.feed.post", "rkey": key}
    if operation == "create":
        commit["record"] = {"text": text, "createdAt": time}
    microseconds = int(time.timestamp()) * 10**6
    return {"did": "did:plc:a", "time_us": microseconds, "kind": "commit", "commit": commit}


@pytest.mark.parametrize("seed", range(3))
def test_replays_and_late_blocks_change_no_score(seed, expected):
    random, driver = Random(seed), driver_of(MaximumScalability)
    for _ in range(12):
        driver.lose_acks(of=random.choice(BOLTS))
        random.choice([driver.lose_frames, driver.fail_frames])(to=random.choice(BOLTS))
        driver.step()
        driver.advance(random.choice([0, 130]))
    driver.run(max_secs=100_000)
    assert any(ticket.attempt for ticket, _ in driver.emitted("posts"))
    assert written("novelty.jsonl") == expected


def stalled_midway():
    driver = driver_of(AdHoc)
    while len(driver.emitted("novelty")) < 3:
        driver.step()
    driver.lose_frames(to="best")
    driver.settle()
    assert 0 < len(written("novelty.jsonl")) < len(demo_posts())
    return driver


def test_a_spout_that_restarts_catches_up(expected):
    driver = stalled_midway()
    driver.crash("posts")
    driver.run()
    assert written("novelty.jsonl") == expected


@pytest.mark.parametrize("crashed", [["tables"], ["posts", "tables"]])
def test_a_bolt_that_restarts_stops_the_job(crashed, expected):
    driver = stalled_midway()
    for component in crashed:
        driver.crash(component, index=0)
    with pytest.raises(RainbandError, match="'tables' restarted"):
        driver.run()
    rows = written("novelty.jsonl")
    assert rows == expected[: len(rows)]


def test_an_empty_input_empties_the_output():
    Path("posts.jsonl").touch()
    Path("novelty.jsonl").write_text("stale")
    driver_of(MaximumScalability, input="posts.jsonl").run()
    assert written("novelty.jsonl") == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"block": 0}, "Set block"),
        ({"tasks.tables": 0}, "tasks.tables=0"),
        ({"window": "wide"}, "Set window"),
        ({"input": "novelty.jsonl"}, "is the input"),
    ],
)
def test_bad_settings_are_refused(config, message):
    Path("novelty.jsonl").touch()
    with pytest.raises(RainbandError, match=message):
        driver_of(AdHoc, **config)


@pytest.mark.storm
@pytest.mark.long
def test_storm_changes_no_score(expected):
    rows = ({"id": post.id, "text": post.text, "time": post.time} for post in demo_posts())
    Path("posts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    for topology in (Baseline, MaximumScalability):  # Compiled here, the kernels travel.
        driver_of(topology).run()
    cluster, running = Cluster(os.environ["RAINBAND_STORM"]), ExitStack()
    outputs = cluster_folder()  # Workers cannot see the test's own folder.

    def submit(name, workers, split):
        files = ["--file=posts.jsonl", "-oinput=posts.jsonl", f"-ooutput={outputs / name}.jsonl"]
        tasks = [f"-otasks.{stage}={2 if stage in split else 1}" for stage in SPLIT_STAGES]
        sizes = [f"--workers={workers}", f"-owindow={WINDOW}", "-oblock=300", *tasks]
        command("submit", FOLDER / f"{name}.py", f"--name={name}", *files, *sizes)
        running.callback(cluster.kill, name, wait=0)

    # Each task is a process that loads Numba, so each stage is split in only one topology.
    names = ["baseline", "ad_hoc", "maximum_scalability"]
    with running:
        submit("baseline", 2, split=[])  # Alone, since it brings the packages for all three.
        with ThreadPoolExecutor() as pool:
            list(pool.map(submit, names[1:], [1, 1], [SPLIT_STAGES[:3], SPLIT_STAGES[3:]]))
        for name in names:
            cluster.await_finish(name)
            assert written(outputs / f"{name}.jsonl") == expected
            logs = worker_files(name, "worker.log")
            assert logs
            assert not any("Compiling" in log.read_text() for log in logs)
