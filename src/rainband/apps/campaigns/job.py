"""The flow of `rainband campaigns`. Each worker builds it again, from the command's options."""

from collections.abc import Mapping
from typing import Any

from rainband.apps.campaigns.options import NAME, Options
from rainband.apps.campaigns.reading import read_inputs
from rainband.apps.campaigns.scoring import score_campaigns, score_windows
from rainband.apps.campaigns.writing import write_scores
from rainband.apps.process import tune_process
from rainband.flow import DataStream, Flow, Model
from rainband.flow.graph import Graph
from rainband.flow.launch import Launchable, workers_in

IMPRESSIONS = "impressions"
"""A metric: how many have been read, over all runs."""


def make_flow(options: Options, workers: int) -> Flow:
    flow, approximate, shows = (
        Flow(NAME, settings=options.shape),
        options.approximate,
        options.shows,
    )
    impressions = read_inputs(flow, options, is_one_process=options.is_embedded and workers == 1)
    impressions.map_polars(lambda frame: [len(frame)]).through(_Count, name="count")
    scores: DataStream[Any]
    if window := options.window:
        lateness = options.window_lateness
        scores = score_windows(
            impressions, window, approximate=approximate, lateness=lateness, shows=shows
        )
    else:
        function = NAME if options.follow else None
        scores = score_campaigns(
            impressions, approximate=approximate, function=function, shows=shows
        )
    write_scores(scores, options)
    return flow


class _Count(Model[int, None]):
    total = 0

    def apply(self, record: int) -> None:
        self.total += record

    def save(self) -> int:
        return self.total

    def restore(self, saved: int) -> None:
        self.total = saved

    def metrics(self) -> Mapping[str, Any]:
        return {IMPRESSIONS: self.total}


class _Campaigns(Launchable):
    name = NAME

    def graph(self, config: Mapping[str, Any]) -> Graph:
        options = Options.of(config)
        tune_process(is_live=options.follow)
        return make_flow(options, workers_in(config)).graph(config)


campaigns = _Campaigns()
