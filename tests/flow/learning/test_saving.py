"""A model stays sound through bad records and crashes, and only its own saved form is loaded."""

import math
import os
import pickle
import random
import secrets
import time
from contextlib import closing
from operator import itemgetter

import pytest
from river import base, linear_model, optim, preprocessing

from rainband import ComponentError, Flow, UsageError
from rainband.connectors import read_values, write_list
from rainband.flow.runtime.checkpoints import CommitRecord
from rainband.flow.runtime.schedule import BatchSchedule, ScheduleOptions
from rainband.state import open_store, plain
from rainband.testing import FlowDriver
from tests.brokers import unique_name

X, Y = itemgetter("x"), itemgetter("y")
GOOD = [{"x": {"a": n % 7, "b": n % 3}, "y": n % 5, "time": n} for n in range(40)]


def new_model(rate=0.01):
    return preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(rate))


def flow_of(records, model=None, rows=None, **options):
    flow, model = Flow("saving"), new_model() if model is None else model
    predictions = flow.read(read_values(records)).learn(model, features=X, label=Y, **options)
    predictions.write(write_list([] if rows is None else rows))
    predictions.expose("model", outlives_input=False)
    return flow


def finished(flow, batch=1000):
    (driver := FlowDriver(flow, config={"rainband.batch.size": batch})).run()
    return driver


def values(rows):
    return [row.value for row in rows]


@pytest.mark.parametrize("batch", [3, 1000])
@pytest.mark.parametrize("options", [{}, {"time": itemgetter("time"), "delay": 0}])
@pytest.mark.parametrize(
    "bad",
    [
        {"y": 1},
        {"x": {"a": "text"}, "y": 1},
        {"x": {"a": 50, "b": 50}, "y": "text"},
        {"x": {"a": float("nan")}, "y": 1},
        {"x": {"a": 1e300}, "y": 1},
        {"x": {"a": 1}, "y": float("inf")},
    ],
    ids=str,
)
def test_a_bad_record_is_a_dead_letter_and_leaves_no_trace(bad, options, batch):
    records = [*GOOD[:10], bad | {"time": 10}, *GOOD[10:20], bad | {"time": 20}, *GOOD[20:]]
    driver = finished(flow_of(records, **options), batch)
    assert [dead_letter["step"] for dead_letter in driver.dead_letters] == ["learn", "learn"]
    good = [row for row in driver.rows("write") if row.record in GOOD]
    assert values(good) == values(finished(flow_of(GOOD)).rows("write"))


class Fickle(base.Regressor):
    """No two of these learn alike. Each prediction lists all that it has drawn so far."""

    def __init__(self):
        self.draws = ()

    def learn_one(self, x, y):
        self.draws += (random.random() + random.Random().random() + time.time() % 1,)
        if y < 0:
            raise ValueError("half learned")

    def predict_one(self, x):
        return Draws(self.draws)


class Draws(tuple):
    def __rsub__(self, other):
        return 0


def test_what_a_model_half_learned_is_undone():
    driver = finished(flow_of([{"x": {}, "y": y} for y in (1, -1, 1, 1)], Fickle()))
    assert [len(value) for value in values(driver.rows("write"))] == [0, 1, 2]
    assert driver.dead_letters[0]["error"] == "ValueError: half learned"


def test_a_model_that_goes_by_chance_and_the_clock_is_recovered_as_it_was():
    driver = FlowDriver(flow_of(GOOD, Fickle()), config={"rainband.batch.size": 3})
    counts = set()
    for _ in range(6):
        for _ in range(4):
            driver.step()
        driver.crash()
        counts.add(len(driver.rows("write")))
    driver.run()
    draws = values(driver.rows("write"))
    assert len(counts) > 2
    assert draws == [draws[-1][:n] for n in range(len(GOOD))]


def test_a_run_of_bad_records_stops_the_job():
    with pytest.raises(ComponentError, match="100 failures in a row"):
        flow_of([{"x": {"a": "text"}, "y": 1}] * 200).run()


def test_a_later_run_goes_on_and_the_store_stays_small(tmp_path):
    rows, wide = [], [{"x": {f"{n} {m}": 1 for m in range(100)}, "y": n} for n in range(60)]
    config = {"rainband.checkpoint.secs": 1e-9, "rainband.batch.size": 1}
    flow_of(wide[:50], rows=rows).run(state=tmp_path, config=config)
    flow_of(wide, rows=(more := [])).run(state=tmp_path)
    assert values(rows + more) == values(finished(flow_of(wide)).rows("write"))
    with closing(open_store(str(tmp_path), "saving")) as store:
        sizes = list(map(len, store.read(store.names("state/learn/"))))
    assert sum(sizes) < max(sizes) * 5 + 1_100_000


@pytest.mark.parametrize(("took", "next_at"), [(0.5, 1), (3, 15)])
def test_a_model_that_is_slow_to_save_is_saved_less_often(took, next_at):
    options = ScheduleOptions(
        5, 1, has_timers=False, idle_checkpoint_secs=math.inf, saves_whole_models=True
    )
    schedule = BatchSchedule(options, {}, 1, 1, CommitRecord(), now=0)
    assert schedule.acked(schedule.begin(0, 0, records=1).number, took).is_checkpoint
    assert not schedule.begin(next_at - 0.1, 0, records=1).is_checkpoint
    assert schedule.begin(next_at, 0, records=1).is_checkpoint


def test_other_parameters_and_another_river_are_refused(tmp_path, monkeypatch):
    flow_of(GOOD).run(state=tmp_path)
    with pytest.raises(UsageError, match=r"learning_rate = 0.01 in the step 'learn'.* now 0.5"):
        flow_of(GOOD, new_model(0.5)).run(state=tmp_path)
    monkeypatch.setattr("rainband.flow.learning.learner.river_version", "99.0")
    with pytest.raises(UsageError, match=r"River = .* now 99.0: change it back"):
        flow_of(GOOD).run(state=tmp_path)


@pytest.mark.parametrize("key", [None, "short"])
def test_redis_needs_a_key_before_anything_starts(key, monkeypatch):
    monkeypatch.delenv("MY_KEY", raising=False)
    if key:
        monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(UsageError, match="set MY_KEY to a secret of 16"):
        flow_of(GOOD).run(state="redis://127.0.0.1:1?key_env=MY_KEY")


@pytest.fixture
def state(monkeypatch):
    """A Redis with a model that has learned half of the records."""
    monkeypatch.setenv("RAINBAND_STATE_KEY", secrets.token_hex())
    flow_of(GOOD[:20]).run(state=(url := f"{os.environ['RAINBAND_REDIS']}?name={unique_name()}"))
    return url


@pytest.mark.servers
def test_only_its_own_key_opens_a_model_in_redis(state, monkeypatch):
    with monkeypatch.context() as other:
        other.setenv("RAINBAND_STATE_KEY", secrets.token_hex())
        with pytest.raises(UsageError, match="not signed with the key in RAINBAND_STATE_KEY"):
            flow_of(GOOD).run(state=state)
    flow_of(GOOD, rows=(rows := [])).run(state=state)
    assert values(rows) == values(finished(flow_of(GOOD)).rows("write")[20:])


class Trace:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.servers
@pytest.mark.parametrize("is_signed", [False, True])
def test_a_changed_model_is_refused_before_it_is_unpickled(state, is_signed, tmp_path):
    with closing(open_store(state, "saving")) as store:
        store.acquire("test")
        epoch, names = store.next_epoch(), store.names("state/learn/values/")
        for name, content in zip(names, store.read(names), strict=True):
            keys, stored, removed = plain.load(content)
            if "model" in keys:
                at = keys.index("model")
                signature = stored[at][1] if is_signed else b""
                stored[at] = pickle.dumps(Trace(tmp_path / "unpickled")), signature
                store.write(epoch, {name: plain.dump((keys, stored, removed))})
    with pytest.raises(UsageError, match="not signed"):
        flow_of(GOOD).run(state=state)
    assert not (tmp_path / "unpickled").exists()
