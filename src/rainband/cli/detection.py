"""Runs the stories topology for a person at a terminal."""

import gc
import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import rainband
from rainband.cli.progress import showing_progress
from rainband.cli.terminal import count_of, say
from rainband.connectors.posts import DamagedInputError, Event, PostReader
from rainband.connectors.read_ahead import ReadAhead

if TYPE_CHECKING:
    from rainband.apps.stories import Alert, StoryDetector, Verdict

BATCH_POSTS = 32_768


class Detection:
    """It starts reading at once, so make it before loading the detector, which takes a while."""

    def __init__(self, reader: PostReader, blocks: Iterable[list[Event]]) -> None:
        self.stopped = False
        self.damage: DamagedInputError | None = None
        # Posts hold no cycles, and a thread that returns from a kernel should not wait long.
        gc.set_threshold(100_000)
        sys.setswitchinterval(0.0005)
        self._began = time.perf_counter()
        self._reader = reader
        self._events = ReadAhead(blocks, BATCH_POSTS)

    def run(
        self,
        detector: "StoryDetector",
        write: "Callable[[list[Verdict]], object]",
        announce: "Callable[[list[Alert]], object] | None" = None,
    ) -> None:
        from rainband.apps.stories.topology import stories_topology

        topology = stories_topology(self._events, detector, write, announce)
        with showing_progress(self._reader, lambda: detector.posts):
            self.stopped = rainband.run(topology).stopped
        gc.freeze()  # Or Python would search all of it for cycles on the way out.
        if isinstance(self._events.error, DamagedInputError):
            self.damage = self._events.error
        elif self._events.error:
            raise self._events.error
        say(self._summary(detector))

    def _summary(self, detector: "StoryDetector") -> str:
        mishaps = [
            (self._reader.bad_records, "bad record", "skipped"),
            (detector.repeats, "repeated id", "dropped"),
            (self._reader.unusable_times, "unusable time", "ignored"),
        ]
        notes = [f"; {count_of(number, what)} {fate}" for number, what, fate in mishaps if number]
        if len(self._reader.sources) > 1 and 10 * detector.repeats > detector.posts:
            notes.append(". If each file numbers its own rows, pass --id-column=''")
        secs = time.perf_counter() - self._began
        return f"{count_of(detector.posts, 'post')} in {secs:.1f} s{''.join(notes)}."
