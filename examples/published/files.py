"""The spout that reads posts, and the bolt that writes their scores."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from examples.published.blocks import TextBlock, WindowUpdate
from examples.published.stage import BlockAttempt, Stage, metered
from rainband import ReliableSpout, UsageError
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.kernels import Floats
from rainband.apps.stories.search.window import PostMetadata, PostWindow
from rainband.apps.stories.settings import HORIZON
from rainband.connectors.posts import Event, Post, PostReader
from rainband.connectors.posts.post import RecordBatch

MAX_PENDING_BLOCKS = 8
"""Enough to keep the stages busy. Each stage caches its results for this many blocks."""


class Posts(ReliableSpout):
    """Reads the file `input`, or else the demo, and emits it in numbered blocks."""

    outputs = ["ticket", "whole"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        for key in ("window", "block"):
            if type(storm_conf[key]) is not int or storm_conf[key] < 1:
                raise UsageError(f"Set {key} to a whole number of posts, from 1 up.")
        path = storm_conf["input"]
        self.events: Iterator[Event] = iter(PostReader(path) if path else demo_posts())
        self.window = PostWindow(storm_conf["window"], HORIZON.total_seconds())
        self.pending: dict[int, tuple[int, TextBlock]] = {}
        self.next_block = 0

    @property
    def settled(self) -> int:
        return min(self.pending, default=self.next_block)

    def next_tuple(self) -> None:
        if self.next_block - self.settled < MAX_PENDING_BLOCKS:
            with metered(self):
                block = self.read()
            if block is None:
                self.done()
            else:
                self.send(self.next_block, 0, block)
                self.next_block += 1

    def ack(self, tup_id: int) -> None:
        self.pending.pop(tup_id, None)

    def fail(self, tup_id: int) -> None:
        attempt, block = self.pending[tup_id]
        self.send(tup_id, attempt + 1, block)

    def read(self) -> TextBlock | None:
        events = list(islice(self.events, self.storm_conf["block"]))
        if not events and self.next_block:  # Even an empty input must replace the output.
            return None
        admitted, view = self.window.admit(PostMetadata.of(RecordBatch(events)))
        posts: list[Post] = [events[index] for index in admitted.places.tolist()]
        ids, texts = [post.id for post in posts], [post.text for post in posts]
        return TextBlock(ids, texts, WindowUpdate.of(admitted, view.visibility))

    def send(self, number: int, attempt: int, block: TextBlock) -> None:
        self.pending[number] = attempt, block
        self.emit([BlockAttempt(number, attempt, self.settled), block], tup_id=number)


class Write(Stage):
    """Replaces the file `output` with each post's id and novelty, as JSON lines."""

    outputs = []

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.path, self.mode = Path(storm_conf["output"]), "wb"
        if storm_conf["input"] and self.path.resolve() == Path(storm_conf["input"]).resolve():
            raise UsageError(f"{self.path} is the input: name another output.")
        if not self.path.parent.is_dir():
            raise UsageError(f"There is no folder {self.path.parent} for the output.")

    def work(self, posts: TextBlock, novelty: Floats) -> None:
        scores = zip(posts.ids, novelty.tolist(), strict=True)
        rows = [{"id": post, "novelty": score} for post, score in scores]
        with self.path.open(self.mode) as file:
            file.write(msgspec.json.Encoder().encode_lines(rows))
        self.mode = "ab"
