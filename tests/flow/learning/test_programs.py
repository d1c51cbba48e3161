"""The examples as their users run them, and a model on Storm."""

import csv
import gzip
import json
import os
import signal
import subprocess
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

import pytest
import redis
from river import linear_model, metrics, optim, stream

from examples import sensor_alerts
from rainband.testing import FlowDriver
from tests.brokers import unique_name
from tests.engines.support import RAINBAND, command, submitted, wait_until
from tests.flow.learning import on_storm

CONVERSIONS = Path(sensor_alerts.__file__).with_name("conversions.py")


def test_the_sensor_example_alerts_on_the_planted_faults_alone():
    (driver := FlowDriver(sensor_alerts.flow, config={"rainband.checkpoint.secs": 60})).run()
    assert [alert["second"] for alert in driver.rows("alerts")] == sensor_alerts.FAULTS


def plain_river_loop(clicks):
    model = linear_model.LogisticRegression(optim.AdaGrad(0.5), intercept_init=-6)
    pairs = [(click, click["installed"] == "1") for click in clicks]
    chances, loss = [], metrics.LogLoss()
    for number, click, y in stream.simulate_qa(
        pairs, lambda click: datetime.fromisoformat(click["time"]), timedelta(hours=1)
    ):
        app, channel = click["app"], click["channel"]
        x = {f"app {app}": 1, f"channel {channel}": 1, f"app {app} on {channel}": 1}
        if y is None:
            chances.append(model.predict_proba_one(x)[True])
        else:
            loss.update(y, chances[number])
            model.learn_one(x, y)
    return chances, loss.get()


@contextmanager
def conversions_until_killed(folder, workers):
    options = [f"--workers={workers}", "--state=state", "--option=rainband.checkpoint.secs=0.05"]
    run = [*RAINBAND, "run", CONVERSIONS, *options, "--option=rainband.batch.size=200"]
    with subprocess.Popen(run, cwd=folder, start_new_session=True) as job:
        try:
            yield
        finally:
            os.killpg(job.pid, signal.SIGKILL)


@pytest.mark.real_data
def test_conversions_are_predicted_as_by_a_plain_loop_across_a_kill(tmp_path, monkeypatch):
    """RAINBAND_CLICKS=100000 takes the whole file."""
    with gzip.open(
        Path(os.environ["RAINBAND_DATA"], "ads/talkingdata_clicks.csv.gz"), "rt"
    ) as file:
        lines = list(islice(file, 1 + int(os.environ.get("RAINBAND_CLICKS", 15_000))))
    (tmp_path / "clicks.csv").write_text("".join(lines))
    monkeypatch.setenv("CLICKS", "clicks.csv")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # Calls find only this test's job.
    chances, loss = plain_river_loop(list(csv.DictReader(lines)))
    output = tmp_path / "predictions.jsonl"

    def written():
        return output.read_bytes().count(b"\n") if output.exists() else 0

    with conversions_until_killed(tmp_path, workers=1):
        wait_until(lambda: written() > len(chances) // 5, "the first predictions")
    assert written() < len(chances)
    with conversions_until_killed(tmp_path, workers=2):
        wait_until(lambda: written() >= len(chances), "all the predictions")
        status = json.loads(command("call", "conversion").stdout)
    assert [json.loads(line)["chance"] for line in output.read_text().splitlines()] == chances
    assert (status["learned"], status["LogLoss"]) == (len(chances), loss)


@pytest.mark.storm
@pytest.mark.long
def test_a_model_learns_and_answers_on_storm(tmp_path):
    name, url = unique_name(), os.environ["RAINBAND_REDIS"]
    program = Path(on_storm.__file__).read_text().replace("NAME", name)
    (file := tmp_path / "learning.py").write_text(program.replace("redis://REDIS", url))
    # The Supervisors have few variables. Their PATH, which is not ours, serves as the key.
    state = f"--state={url}?name={name}&key_env=PATH"
    with submitted(file, name, state, "--option=rainband.tasks=1"):
        with redis.from_url(url) as client:
            wait_until(lambda: client.xlen(name) == len(on_storm.POINTS), "predictions", 240)
            rows = [float(row[b"value"]) for _, row in client.xrange(name)]
        answer = json.loads(command("call", name, '{"a": 3}').stdout)
    model, expected = on_storm.new_model(), []
    for point in on_storm.POINTS:
        expected.append(model.predict_one(point))
        model.learn_one(point, point["y"])
    assert (rows, answer["value"]) == (expected, model.predict_one({"a": 3}))
