"""Every benchmark, with the inputs that the manual's figures are for, and every chart."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.charts import Bars, Lines

_CONGRESS = "{data}/streams/congress_500k.jsonl.zst"
_STOCKNET = "{data}/streams/stocknet_tweets.jsonl.gz"
_SAMPLE = "{data}/streams/twitter_sample_2019.jsonl.gz"
_TREC = "{data}/labelled/trec_mb_2011.jsonl.gz"
_CRISES = "{data}/labelled/crisislex_t26.jsonl.gz"
_HEADLINES = "{data}/labelled/googlenews_untimed.jsonl.gz"
_CLUSTERS = "{data}/labelled/trec_ttg_2011.jsonl.gz"


class Benchmark(NamedTuple):
    """Each command is a module of this package, and its arguments.

    `{data}` is the folder of data sets, `{workload}` and `{large_workload}` are generated folders,
    and `{peer}` is the binary of medialab/stories.
    """

    commands: Sequence[str]
    short_command: str
    server: str | None = None
    """The module of `servers` to run it in."""


BENCHMARKS = {
    "stories": Benchmark(
        [f"stories {_CONGRESS} --peer={{peer}}"], f"stories {_STOCKNET} --limit=20000 --runs=1"
    ),
    "stories-scaling": Benchmark(
        [f"stories_scaling {_CONGRESS} --rounds=1"], f"stories_scaling {_SAMPLE} --rounds=1"
    ),
    "stories-endurance": Benchmark(
        [f"stories_endurance {_CONGRESS}"], f"stories_endurance {_SAMPLE} --laps=3"
    ),
    "stories-rate": Benchmark(
        [f"stories_rate {_STOCKNET} {_TREC} --rounds=1"],
        f"stories_rate {_STOCKNET} --timed=100000 --rounds=1",
    ),
    "quality": Benchmark(
        [f"quality {_TREC} {_CRISES} {_HEADLINES} {_CLUSTERS}"], f"quality {_CLUSTERS}"
    ),
    "semantic": Benchmark(
        [
            f"semantic {_TREC} {_CRISES} {_STOCKNET} --timed=4000",
            f"semantic {_CONGRESS} --timed=3000",
        ],
        f"semantic {_STOCKNET} --window=5000 --timed=100",
    ),
    "events": Benchmark([f"events {_CONGRESS} {_TREC}"], f"events {_TREC} --sensitivity=1"),
    "alerts": Benchmark(
        [f"alerts {_CRISES} {_SAMPLE} {_STOCKNET}"], f"alerts {_CRISES} {_SAMPLE} --every=13"
    ),
    "soak": Benchmark(
        [f"soak {_TREC}"],
        f"soak {_STOCKNET} --minutes=0.2 --rate=1500 --burst-secs=1 --drops=2 --browsers=2",
    ),
    "dashboard": Benchmark(
        [f"dashboard {_CONGRESS} --rounds=3"], f"dashboard {_STOCKNET} --rounds=1"
    ),
    "topologies": Benchmark(
        [f"topologies {_CONGRESS}"], f"topologies {_STOCKNET} --size=5000 --most-tasks=2"
    ),
    "word-count": Benchmark(
        ["word_count {workload} {large_workload}"],
        "word_count {workload} {large_workload} --rounds=1",
    ),
    "storm-word-count": Benchmark(
        ["storm_word_count"], "storm_word_count --lines=20000", server="storm"
    ),
    "yahoo": Benchmark(["yahoo"], "yahoo --rate=5000 --windows=1"),
    "latency": Benchmark(["latency"], "latency --records=20 --idle-secs=1"),
    "campaigns": Benchmark(
        ["campaigns {large_workload} --rounds=1"], "campaigns {workload} --rounds=1"
    ),
    "auctions": Benchmark(["auctions --rounds=1"], "auctions --events=50000 --rounds=1"),
    "postgres": Benchmark(
        [
            "postgres append --rounds=1",
            "postgres upsert --rows=1500000",
            "postgres conflict --rows=1500000 --server-cpu",
        ],
        "postgres upsert --rows=50000 --rounds=1",
    ),
    "object-store": Benchmark(["object_store"], "object_store 50000", server="s3"),
    "state-growth": Benchmark(["state_growth"], "state_growth --keys=40000"),
    "sampling-shuf": Benchmark(["sampling shuf --rounds=3"], "sampling shuf --rounds=1"),
    "sampling-groups": Benchmark(
        ["sampling groups --rounds=1"], "sampling groups --groups=20000 --rounds=1"
    ),
    "sampling-sources": Benchmark(["sampling sources"], "sampling sources --files=2 -m1"),
    "sampling-on-storm": Benchmark(
        ["sampling sources --storm"], "sampling sources --storm --files=2 -m1", server="storm"
    ),
    "sampling-messages": Benchmark(["sampling_messages"], "sampling_messages --most-rows=10000"),
}

CHARTS: dict[str, Bars | Lines] = {
    "stories": Bars("Posts a second, whole commands", "Posts/s"),
    "stories-endurance": Lines("Posts a second, with a full window and --state", ("Posts/s",)),
    "soak-memory": Lines("Memory under a live feed", ("Median MB", "Peak MB")),
    "word-count-each": Bars("Word count with an update for each word: relative speed", "Speed"),
    "word-count-combined": Bars("Word count, combining first: relative speed", "Speed"),
    "storm-word-count": Bars("Words counted in a second", "Words/s"),
    "campaigns": Bars("Seconds to score the campaigns: fewer is better", "Seconds"),
    "sampling-messages": Lines(
        "Rows sent to coordinators, for a sample of s = 100", ("Messages", "s (1 + log₂(n / s))")
    ),
}
"""By the name of the table that each shows."""
