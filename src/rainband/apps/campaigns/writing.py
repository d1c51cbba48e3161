"""The sinks of the campaigns flow, as its options ask for them."""

from operator import attrgetter
from pathlib import Path

from rainband.apps.campaigns.options import Options
from rainband.apps.campaigns.results import Score, WindowScore
from rainband.apps.campaigns.view import ScoreTable
from rainband.connectors import write_file, write_kafka
from rainband.connectors.environment import with_secrets
from rainband.connectors.kafka.urls import brokers_and_topic, is_topic
from rainband.flow import DataStream


def write_scores(scores: DataStream[Score | WindowScore], options: Options) -> None:
    if options.prints:
        scores.write(ScoreTable(is_live=options.follow), name="table")
    if (out := options.out) and is_topic(out):
        config = with_secrets(options.kafka_options)
        sink = write_kafka(*brokers_and_topic(out), key=attrgetter("campaign"), config=config)
        scores.write(sink, name="topic")
    elif out:
        scores.write(write_file(out), name=f"rows-{Path(out).suffix[1:].lower()}")
