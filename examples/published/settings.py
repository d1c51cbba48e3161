"""What the three topologies share, and `--option KEY=VALUE` overrides."""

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
