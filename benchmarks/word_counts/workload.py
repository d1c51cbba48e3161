"""Generates the lines to count, and passes a run's timings back to the benchmark in files."""

import json
import random
import string
import time
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

FOLDER_KEY = "topology.benchmark.folder"
WARM_UP_SHARE = 0.2


def make_lines(count: int) -> list[str]:
    """Lines of 8 to 16 words, Zipf-distributed over 50,000."""
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=3 + n % 7)) for n in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lengths = (chance.randint(8, 16) for _ in range(count))
    return [" ".join(chance.choices(words, cum_weights=weights, k=length)) for length in lengths]


class Stopwatch:
    """Times the acks of the lines after the first fifth, by when the JVM has warmed up."""

    def __init__(self, conf: Mapping[str, Any]) -> None:
        self.folder = folder_of(conf)
        self.lines = (self.folder / "lines.txt").read_text().splitlines()
        self._acks, self._warm, self._began = 0, int(WARM_UP_SHARE * len(self.lines)), 0.0

    def acked(self) -> None:
        self._acks += 1
        if self._acks == self._warm:
            self._began = time.monotonic()
        elif self._acks == len(self.lines):
            leave_note(self.folder / "secs.json", time.monotonic() - self._began)


def folder_of(conf: Mapping[str, Any]) -> Path:
    return Path(conf[FOLDER_KEY])


def leave_note(path: Path, value: object) -> None:
    path.with_suffix(".new").write_text(json.dumps(value))
    path.with_suffix(".new").replace(path)
