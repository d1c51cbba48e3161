"""Cells that were left as text, and other mistakes, are named instead of spoiling the results."""

import json
from operator import itemgetter

import pytest
from river import anomaly, drift, ensemble, linear_model, metrics, preprocessing, tree, utils

from rainband import CallError, Flow, TopologyError
from rainband.connectors import read_values, write_list
from rainband.testing import FlowDriver

logistic, hoeffding = linear_model.LogisticRegression, tree.HoeffdingTreeClassifier
DELAYED = {"time": lambda _: 0, "delay": "1h"}


def run(model, pairs, **options):
    flow = Flow("cells")
    predictions = flow.read(read_values(pairs)).learn(
        model, features=itemgetter(0), label=itemgetter(1), **options
    )
    predictions.write(write_list([]))
    predictions.expose("model")
    (driver := FlowDriver(flow)).run()
    return driver


@pytest.mark.parametrize(
    ("model", "label", "options", "cause"),
    [
        (logistic(), "1", {}, "'1', but LogisticRegression knows only True and False"),
        (logistic(), "0", DELAYED, "'0', but LogisticRegression knows only"),
        (preprocessing.StandardScaler() | logistic(), 2, {}, "2, but LogisticRegression knows"),
        (hoeffding(), "1", {"metric": metrics.Accuracy() + metrics.F1()}, "'1', but F1 counts"),
        (hoeffding(), "0", {"metric": utils.Rolling(metrics.LogLoss, 9)}, "but LogLoss counts"),
        (anomaly.HalfSpaceTrees(n_trees=1, height=2), "1", {}, "but ROCAUC counts"),
    ],
)
def test_a_label_that_is_not_one_of_two_classes_is_a_dead_letter(model, label, options, cause):
    driver = run(model, [({"a": 1}, y) for y in (True, label, 0)], **options)
    (dead_letter,) = driver.dead_letters
    assert cause in dead_letter["error"]
    assert json.loads(driver.call("model"))["learned"] == 2


@pytest.mark.parametrize(
    ("model", "metric"),
    [
        (hoeffding(), metrics.MacroF1()),
        (ensemble.VotingClassifier([hoeffding(), hoeffding()]), metrics.Accuracy()),
    ],
)
def test_text_is_a_class_where_the_model_and_the_metric_allow_it(model, metric):
    driver = run(model, [({"a": 1}, y) for y in "1101121"], metric=metric)
    assert driver.dead_letters == []
    assert json.loads(driver.call("model"))[type(metric).__name__] > 0


@pytest.mark.parametrize(
    ("model", "good", "bad", "named"),
    [
        (linear_model.LinearRegression(), {"km": 1}, ({"a": 1, "km": "3"}, 2), "the feature 'km'"),
        (linear_model.LinearRegression(), {"km": 1}, ({"km": 3}, "2"), "the label"),
        (drift.ADWIN(), 1, ("3", None), "the feature"),
    ],
)
def test_text_in_place_of_a_number_is_named(model, good, bad, named):
    (dead_letter,) = run(model, [(good, 1), bad]).dead_letters
    assert f"got text for {named}: if it needs a number, use float()" in dead_letter["error"]


def test_a_call_names_it_too():
    with pytest.raises(CallError, match="got text for the feature 'km'"):
        run(logistic(), [({"km": 1}, True)]).call("model", '[{"km": "3"}]')


def test_a_call_that_is_not_json_is_explained():
    flow = Flow("asked")
    flow.read(read_values([{"km": 1}])).learn(drift.ADWIN(), features=itemgetter("km")).expose("km")
    (driver := FlowDriver(flow)).run()
    with pytest.raises(CallError, match="the record is not JSON"):
        driver.call("km", "{'km': 3}")


def test_a_metric_without_its_brackets_is_refused():
    with pytest.raises(TopologyError, match=r"write F1\(\)"):
        run(logistic(), [], metric=metrics.F1)
