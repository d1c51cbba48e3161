"""The default config of the three topologies. Override it with `--option KEY=VALUE`."""

from rainband.apps.stories.settings import METHODS, WINDOW

LSH = METHODS["lsh"]

SETTINGS = {
    "input": None,
    "output": "novelty.jsonl",
    "window": WINDOW,
    "seed": 0,
    "block": 1024,
    # The first block waits while one stage after another compiles.
    "topology.message.timeout.secs": 120,
}
