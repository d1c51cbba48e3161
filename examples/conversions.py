"""Predicts whether each click on an ad will lead to an install, and learns an hour later.

CLICKS=talkingdata_clicks.csv.gz rainband run examples/conversions.py --state state --ui
rainband call conversion '{"app": "19", "channel": "213"}'

The file has the columns time, app, channel and installed, in order of time. Kill the command and
run it again: predictions.jsonl ends up the same. It answers calls until you stop it.
"""

import os
from typing import Any

from river import linear_model, metrics, optim

from rainband import Flow, UsageError
from rainband.connectors import read_csv, write_jsonl
from rainband.flow import Prediction

Click = dict[str, str]

if "CLICKS" not in os.environ:
    raise UsageError("Set CLICKS to a CSV file with the columns time, app, channel and installed.")


def features(click: Click) -> dict[str, int]:
    app, channel = click["app"], click["channel"]
    return {f"app {app}": 1, f"channel {channel}": 1, f"app {app} on {channel}": 1}


def as_row(prediction: Prediction[Click]) -> dict[str, Any]:
    return {**prediction.record, "chance": (prediction.probabilities or {})[True]}


flow = Flow("conversions")
predictions = flow.read(read_csv(os.environ["CLICKS"])).learn(
    linear_model.LogisticRegression(optim.AdaGrad(0.5), intercept_init=-6),
    features=features,
    label=lambda click: click["installed"] == "1",
    time=lambda click: click["time"],
    delay="1h",
    metric=metrics.LogLoss(),  # type: ignore[no-untyped-call]
)
predictions.map(as_row).write(write_jsonl("predictions.jsonl"))
predictions.expose("conversion")
