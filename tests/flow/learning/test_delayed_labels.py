"""When a model learns: at once, after a delay, or when a label comes on another stream."""

import json
import random
from operator import itemgetter

import pytest
from river import evaluate, linear_model, metrics, preprocessing, stream

from rainband import Flow, TopologyError
from rainband.connectors import read_live, read_values, write_list
from rainband.testing import FlowDriver

ID, TIME, X, Y = map(itemgetter, ["id", "time", "x", "y"])
WAIT = 20


def new_model():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def clicks(count=120):
    """A click that converts does so `after` some seconds. No two events are at one time."""
    chance = random.Random(1)
    return [
        {
            "id": n,
            "time": 3 * n,
            "x": {"a": (a := chance.random()), "b": chance.random()},
            "y": a + chance.gauss(0, 0.2) > 0.6,
            "after": chance.uniform(0, WAIT),
        }
        for n in range(count)
    ]


def conversions(records):
    rows = [{"id": r["id"], "time": r["time"] + r["after"], "y": True} for r in records if r["y"]]
    return sorted(rows, key=TIME)


def plain_loop(records, delay_of):
    model, probabilities = new_model(), []
    pairs = [(record, record["y"]) for record in records]
    for _, record, y in stream.simulate_qa(pairs, "time", lambda record, _: delay_of(record)):
        if y is None:
            probabilities.append(model.predict_proba_one(record["x"]))
        else:
            model.learn_one(record["x"], y)
    return probabilities


def driver_of(flow, predictions, feed, batch=1000, tasks=1):
    predictions.write(write_list([]))
    predictions.expose("model")
    return FlowDriver(flow, feed=feed, tasks=tasks, config={"rainband.batch.size": batch})


def run_with_crashes(driver):
    for _ in range(6):
        for _ in range(4):
            driver.step()
        driver.crash()
    driver.run()
    assert driver.dead_letters == []
    return [row.probabilities for row in driver.rows("write")]


def status(driver):
    return json.loads(driver.call("model"))


def joined(records, labels, **options):
    options = {"wait": WAIT, "default": False, "label": Y} | options
    return records.learn(new_model(), features=X, labels=labels, id=ID, time=TIME, **options)


def one_stream(events, read=read_values, driving=(), **options):
    flow = Flow("one")
    records, labels = flow.read(read([])).branch(lambda event: "x" in event)
    return driver_of(flow, joined(records, labels, **options), {"read": events}, *driving)


def two_streams(records, labels, read=read_values, driving=()):
    flow = Flow("two")
    second, first = flow.read(read([]), name="labels"), flow.read(read([]), name="records")
    return driver_of(flow, joined(first, second), {"records": records, "labels": labels}, *driving)


def click(key, time):
    return {"id": key, "time": time, "x": {"a": 1.0}}


def label(key, time):
    return {"id": key, "time": time, "y": True}


@pytest.mark.parametrize("driving", [(1000, 1), (7, 3)])
@pytest.mark.parametrize("delay", [None, 0, 9, 20])
def test_predictions_and_metric_are_rivers_own(delay, driving):
    flow, records = Flow("own"), clicks()
    options = {} if delay is None else {"time": TIME, "delay": delay}
    predictions = flow.read(read_values(records)).learn(
        new_model(), features=X, label=Y, metric=metrics.LogLoss(), **options
    )
    driver = driver_of(flow, predictions, {}, *driving)
    assert run_with_crashes(driver) == plain_loop(records, lambda _: delay or 0)

    pairs, times = [(r["x"], r["y"]) for r in records], map(TIME, records)
    expected = evaluate.progressive_val_score(
        pairs, new_model(), metrics.LogLoss(), moment=lambda _: next(times), delay=delay
    )
    assert status(driver)["LogLoss"] == expected.get()
    (line,) = driver.panel("learn-metric")["series"]
    assert (line["name"], line["points"][-1]) == ("LogLoss", [len(records), expected.get()])


@pytest.mark.parametrize("driving", [(1000, 1), (7, 3)])
@pytest.mark.parametrize("sources", [1, 2])
def test_a_stream_of_labels_is_learned_in_order_of_time(sources, driving):
    records = clicks()
    if sources == 1:
        driver = one_stream(sorted(records + conversions(records), key=TIME), driving=driving)
    else:
        driver = two_streams(records, conversions(records)[::-1], driving=driving)
    expected = plain_loop(records, lambda record: record["after"] if record["y"] else WAIT)
    assert run_with_crashes(driver) == expected
    waiting = [r for r in records if not r["y"] and r["time"] + WAIT >= records[-1]["time"]]
    assert status(driver)["waiting"] == len(waiting) > 0
    assert status(driver)["learned"] == len(records) - len(waiting)


def test_a_label_that_comes_before_its_record_outlasts_a_crash():
    driver = one_stream([label("a", 5)], read_live)
    driver.settle()
    driver.crash()
    driver.feed("read", [click("a", 6), click("b", 7)])
    driver.settle()
    assert driver.rows("write")[1].probabilities[True] > 0.5


def test_without_a_default_a_record_is_dropped_when_its_wait_ends():
    driver = one_stream([click(n, n) for n in range(100)], default=None)
    driver.run()
    assert (status(driver)["learned"], status(driver)["waiting"]) == (0, WAIT + 1)


def test_labels_that_are_late_repeated_or_for_nobody_are_dead_letters():
    labels = [label("twice", 1), label("twice", 2), label("nobody", 3), label("late", WAIT + 1)]
    driver = two_streams([click("twice", 0), click("late", 0), click("last", 100)], labels)
    driver.run()
    assert [dead_letter["record"]["id"] for dead_letter in driver.dead_letters] == [
        "twice",
        "nobody",
        "late",
    ]
    assert status(driver)["learned"] == 2


def test_an_id_that_is_missing_or_already_waits_is_a_dead_letter():
    driver = one_stream([click("a", 0), click("a", 1), click(None, 2), click("a", 50)])
    driver.run()
    assert [dead_letter["record"]["time"] for dead_letter in driver.dead_letters] == [1, 2]
    assert [row.record["time"] for row in driver.rows("write")] == [0, 50]


def test_one_time_far_ahead_ends_no_wait():
    events = [click("a", 0), click("stray", 1e9), click("b", 1), label("a", 2), click("c", 3)]
    driver = one_stream(events)
    driver.run()
    assert driver.dead_letters == []
    assert driver.rows("write")[-1].probabilities[True] > 0.5


def test_waits_do_not_end_while_a_live_source_of_labels_is_behind():
    driver = two_streams([click(n, 10 * n) for n in range(10)], [], read_live)
    driver.advance(3)
    driver.feed("labels", [label(0, 1)])
    driver.advance(3)
    assert (status(driver)["learned"], status(driver)["waiting"]) == (1, 9)
    driver.advance(20)
    assert (status(driver)["learned"], status(driver)["waiting"]) == (7, 3)
    assert driver.dead_letters == []


def test_a_record_without_a_label_is_only_predicted():
    flow, records = Flow("some"), [{"x": {"a": 1}, "y": y} for y in (True, None, False)]
    predictions = flow.read(read_values(records)).learn(new_model(), features=X, label=Y)
    (driver := driver_of(flow, predictions, {})).run()
    assert (status(driver)["predicted"], status(driver)["learned"]) == (3, 2)


@pytest.mark.parametrize("way", ["delay", "labels"])
def test_a_model_that_needs_no_labels_also_learns_from_records_that_get_none(way):
    flow = Flow("unsupervised")
    labels, records = flow.read(read_values([])), flow.read(read_values(clicks(20)))
    options = {"delay": 1} if way == "delay" else {"labels": labels, "id": ID, "wait": 1}
    predictions = records.learn(
        preprocessing.MinMaxScaler(), features=X, label=lambda _: None, time=TIME, **options
    )
    (driver := driver_of(flow, predictions, {})).run()
    assert status(driver)["learned"] == 20 - status(driver)["waiting"] >= 19


def test_bounded_labels_that_would_be_read_after_their_records_are_refused():
    flow = Flow("order")
    with pytest.raises(TopologyError, match="for the labels before"):
        joined(flow.read(read_values([])), flow.read(read_values([])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give learn.. a label="),
        ({"label": Y, "features": None}, "might see the label"),
        ({"label": "y"}, "Expected a function"),
        ({"label": Y, "delay": "1h"}, "needs time="),
        ({"label": Y, "time": TIME}, "goes with delay= or labels="),
        ({"label": Y, "default": False}, "goes with labels="),
        ({"label": Y, "labels": Y}, "needs id= and time= and wait="),
        ({"label": Y, "labels": Y, "id": ID, "time": TIME, "wait": 1}, "takes a stream"),
        ({"label": Y, "metric": metrics.MAE()}, "MAE cannot measure"),
        ({"model": linear_model.LogisticRegression}, "takes a River model"),
    ],
)
def test_a_mistake_is_explained(options, message):
    with pytest.raises(TopologyError, match=message):
        Flow("wrong").read(read_values([])).learn(**{"model": new_model(), "features": X} | options)
