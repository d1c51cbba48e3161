"""Reads a feed as a flow would, and waits for expected events."""

import time
from contextlib import closing

from rainband.connectors import Reading
from tests.connectors.contract import records_of, stored


class Follower(closing):
    """Entering starts the connection. Chunks are acknowledged only if `saves` is true."""

    def __init__(self, source, position=None, *, saves=True):
        self.source, self.position, self.events, self.saves = source, position, [], saves
        self.reading = Reading(stored(position), 100_000)
        self.chunks = source.read(self.reading)
        super().__init__(self.chunks)

    def __enter__(self):
        self.step()
        return self

    def step(self):
        self.chunk = next(self.chunks)
        self.position = self.chunk.position
        self.events += records_of(self.source, self.chunk)
        if self.saves and self.chunk.on_saved:
            self.chunk.on_saved()

    def until(self, condition, secs=60):
        deadline = time.monotonic() + secs
        while not condition():
            assert time.monotonic() < deadline, f"Timed out. Last events: {self.events[-5:]}"
            self.step()

    def through(self, text):
        """Wait for a post with this text, and return the texts of all posts."""
        self.until(lambda: text in self.texts)
        return self.texts

    @property
    def texts(self):
        return [event.text for event in self.events if hasattr(event, "text")]

    @property
    def lag(self):
        (lag,) = self.source.metrics()["lag"].values()
        return lag


def numbered(begin, end):
    return [f"post {number}" for number in range(begin, end)]
