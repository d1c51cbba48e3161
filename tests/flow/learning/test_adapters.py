"""Each of River's kinds of model gives what a plain loop does, across crashes and calls."""

import json
import random
from copy import deepcopy
from operator import itemgetter

import pytest
from river import (
    active,
    anomaly,
    bandit,
    cluster,
    compose,
    drift,
    feature_extraction,
    forest,
    linear_model,
    metrics,
    multiclass,
    multioutput,
    preprocessing,
    reco,
    stats,
    time_series,
    tree,
    utils,
)

from rainband import CallError, Flow
from rainband.connectors import read_values, write_list
from rainband.testing import FlowDriver

chance = random.Random(2)
POINTS = [{"a": chance.random(), "b": chance.random()} for _ in range(60)]
AMOUNTS = [(x, x["a"] + 2 * x["b"]) for x in POINTS]
FLAGS = [(x, y > 1.5) for x, y in AMOUNTS]
CLASSES = [(x, int(y)) for x, y in AMOUNTS]
UNLABELLED = [(x, None) for x in POINTS]


def supervised(model, x, y):
    value = model.predict_one(x)
    model.learn_one(x, y)
    return None if value == {} else value


def unsupervised(method):
    def step(model, x, y):
        value = getattr(model, method)(x)
        model.learn_one(x)
        return value

    return step


def filtering(model, x, y):
    value = model[-1].classify(model.score_one(x))
    model.learn_one(x)
    return value


def scoring_labels(model, x, y):
    value = model.score_one(x, y)
    model.learn_one(x, y)
    return value


def asking(model, x, y):
    value, wants_label = getattr(model, "query_one", model.predict_one)(x)  # By River's release.
    if wants_label:
        model.learn_one(x, y)
    return value


def after_warm_up(predict, learn):
    def step(model, x, y):
        try:
            value = predict(model, x)
        except (IndexError, ValueError):
            value = None
        learn(model, x, y)
        return value

    return step


def cold_clustering(model, x, y):
    value = model.predict_one(x) if model.centers else None
    model.learn_one(x)
    return value


def asking_after_scaling(model, x, y):
    scaler, learner = model.steps.values()
    value, wants_label = getattr(learner, "query_one", learner.predict_one)(scaler.transform_one(x))
    if wants_label:
        model.learn_one(x, y)
    return value


def drifting(model, x, y):
    model.update(x)
    return model.drift_detected


def ranking(model, x, y):
    value = model.predict_one(**x)
    model.learn_one(**x, y=y)
    return value


def pulling(model, x, y):
    context = [x["context"]] if "context" in x else []
    model.update(arm := model.pull(x["arms"], *context), *context, y)
    return arm


forecasting = after_warm_up(lambda m, x: m.forecast(1, [x])[0], lambda m, x, y: m.learn_one(y, x))
clustering = after_warm_up(lambda m, x: m.predict_one(x), lambda m, x, y: m.learn_one(x))
scaled, logistic = preprocessing.StandardScaler, linear_model.LogisticRegression
trees = anomaly.HalfSpaceTrees(n_trees=2, height=3, window_size=10, seed=1)

CASES = {
    "classifier": (forest.ARFClassifier(n_models=2, grace_period=9, seed=1), CLASSES, supervised),
    "no probabilities": (multiclass.OneVsOneClassifier(logistic()), CLASSES, supervised),
    "active": (active.EntropySampler(logistic(), discount_factor=90, seed=1), FLAGS, asking),
    "active pipeline": (
        scaled() | active.EntropySampler(logistic(), discount_factor=90, seed=1),
        FLAGS,
        asking_after_scaling,
    ),
    "lambdas": (
        compose.Pipeline(
            lambda x: x | {"c": x["a"] ** 2}, lambda x: x | {"d": x["c"] + 1}, logistic()
        ),
        FLAGS,
        supervised,
    ),
    "regressor": (scaled() | linear_model.LinearRegression(), AMOUNTS, supervised),
    "labels": (
        multioutput.ClassifierChain(logistic()),
        [(x, {"p": y > 1, "q": y > 2}) for x, y in AMOUNTS],
        supervised,
    ),
    "targets": (
        multioutput.RegressorChain(linear_model.LinearRegression()),
        [(x, {"p": y, "q": -y}) for x, y in AMOUNTS],
        supervised,
    ),
    "anomalies": (trees, UNLABELLED, unsupervised("score_one")),
    "filter": (scaled() | anomaly.QuantileFilter(trees, q=0.7), UNLABELLED, filtering),
    "odd labels": (anomaly.GaussianScorer(grace_period=5), AMOUNTS, scoring_labels),
    "clusterer": (scaled() | cluster.KMeans(3, seed=1), UNLABELLED, clustering),
    "cold clusterer": (cluster.STREAMKMeans(n_clusters=2, seed=1), UNLABELLED, cold_clustering),
    "transformer": (scaled(), UNLABELLED, unsupervised("transform_one")),
    "keeps addresses": (
        feature_extraction.RandomTreesEmbedding(n_trees=2, height=3, seed=1),
        UNLABELLED,
        unsupervised("transform_one"),
    ),
    "forecaster": (time_series.SNARIMAX(p=2, d=0, q=1), AMOUNTS, forecasting),
    "cold forecaster": (time_series.HoltWinters(0.3, 0.1, 0.5, 12), AMOUNTS, forecasting),
    "drift": (
        drift.PageHinkley(min_instances=5, threshold=3),
        [(x["a"] + 5 * (n > 30), None) for n, x in enumerate(POINTS)],
        drifting,
    ),
    "ranker": (
        reco.BiasedMF(seed=1),
        [({"user": n % 3, "item": n % 7}, y) for n, (_, y) in enumerate(AMOUNTS)],
        ranking,
    ),
    "bandit": (
        bandit.EpsilonGreedy(0.5, seed=1),
        [({"arms": [1, 2, 3]}, y) for _, y in AMOUNTS],
        pulling,
    ),
    "contextual bandit": (
        bandit.LinUCBDisjoint(seed=1),
        [({"arms": [1, 2, 3], "context": x}, y - 2) for x, y in AMOUNTS],
        pulling,
    ),
}


def driver_of(model, pairs, batch=9, **options):
    flow, label = Flow("kinds"), None if pairs[0][1] is None else itemgetter("y")
    records = flow.read(read_values([{"x": x, "y": y} for x, y in pairs]))
    predictions = records.learn(model, features=itemgetter("x"), label=label, **options)
    predictions.write(write_list([]))
    predictions.expose("model")
    return FlowDriver(flow, config={"rainband.batch.size": batch})


@pytest.mark.parametrize(("model", "pairs", "step"), CASES.values(), ids=CASES)
def test_a_kind_of_model(model, pairs, step):
    driver, own = driver_of(model, pairs), deepcopy(model)
    for _ in range(4):
        for _ in range(3):
            driver.step()
        driver.crash()
    driver.run()
    assert driver.dead_letters == []
    expected = [step(own, x, y) for x, y in pairs]
    assert [row.value for row in driver.rows("write")] == expected
    assert len(set(map(repr, expected))) > 1
    assert None not in json.loads(driver.call("model")).values()


def test_a_call_gets_a_prediction_and_changes_nothing():
    model, pairs, step = CASES["bandit"]
    flow = Flow("asked")
    predictions = flow.read(read_values([])).learn(
        model, features=itemgetter(0), label=itemgetter(1)
    )
    predictions.write(write_list([]))
    predictions.expose("arm")
    driver, own = FlowDriver(flow, feed={"read": []}), deepcopy(model)
    for pair in pairs:
        answer = json.loads(driver.call("arm", json.dumps(pair)))
        driver.feed("read", [pair])
        driver.settle()
        assert answer["value"] == driver.rows("write")[-1].value == step(own, *pair)
    with pytest.raises(CallError, match="KeyError: 'arms'"):
        driver.call("arm", "[{}]")


def test_a_forecaster_answers_with_as_many_steps_as_asked():
    flow, model = Flow("series"), time_series.HoltWinters(alpha=0.5, beta=0.5)
    flow.read(read_values(range(20))).learn(model, label=float).expose("next")
    (driver := FlowDriver(flow)).run()
    assert json.loads(driver.call("next", 3)) == pytest.approx([20, 21, 22], abs=0.01)
    with pytest.raises(CallError, match="from 1 to 10,000 steps"):
        driver.call("next", 10**12)


@pytest.mark.parametrize(
    ("metric", "names"),
    [
        (metrics.Accuracy() + metrics.LogLoss(), ["Accuracy", "LogLoss"]),
        (utils.Rolling(metrics.F1, 10), ["F1"]),
        (metrics.ROCAUC(), ["ROCAUC"]),
        (stats.EWMean(), ["EWMean"]),
    ],
)
def test_the_panel_has_a_line_of_bounded_length_for_each_metric(metric, names):
    (driver := driver_of(logistic(), FLAGS * 12, 1000, metric=metric)).run()
    lines = driver.panel("learn-metric")["series"]
    assert [line["name"] for line in lines] == names
    for line in lines:
        assert [x for x, _ in line["points"]] == list(range(4, 721, 4))
        assert 0 < line["points"][-1][1] == json.loads(driver.call("model"))[line["name"]]


def test_a_tree_too_deep_for_recursion_is_saved():
    model = tree.HoeffdingTreeRegressor(grace_period=10**6, splitter=tree.splitter.EBSTSplitter())
    (driver := driver_of(model, [({"a": n}, n % 2) for n in range(600)], 1000)).run()
    answer = driver.call("model", '{"x": {"a": 1}}')
    driver.crash()
    assert driver.call("model", '{"x": {"a": 1}}') == answer
