"""Scores campaigns and learns who clicks, from all of history and then from the live topic."""

from typing import Any

from river import linear_model

from examples.ads.settings import ARCHIVE, KAFKA, PREDICTIONS, REDIS, ROBOT, SCORES, TOPIC
from rainband import Flow
from rainband.apps.campaigns import read_kafka_impressions, score_campaigns
from rainband.connectors import read_archive, write_archive, write_redis_hash
from rainband.flow import Prediction


def advert_of(impression: dict[str, Any]) -> str:
    return f"{impression['campaign']}/{impression['product']}"


def chance_of_click(prediction: Prediction[dict[str, Any]]) -> tuple[str, float | None]:
    return advert_of(prediction.record), (prediction.probabilities or {}).get(True)


flow = Flow("ads")
impressions = flow.read(read_archive(ARCHIVE, then=read_kafka_impressions(KAFKA, TOPIC)))
impressions.write(write_archive(ARCHIVE), name="archive")

human = impressions.filter(lambda row: not row["cookie"].startswith(ROBOT), name="human")

scores = score_campaigns(human, function="campaigns", shows=True)
by_campaign = scores.map(lambda score: (score.campaign, score))
by_campaign.write(write_redis_hash(REDIS, SCORES), name="scores")

predictions = human.learn(
    linear_model.LogisticRegression(),
    features=lambda row: {advert_of(row): 1},
    label=lambda row: row["click"],
    name="click-model",
)
chances = predictions.map(chance_of_click)
chances.write(write_redis_hash(REDIS, PREDICTIONS), name="chances")
