"""Files of posts, played at the pace of their own times."""

import math
import sys
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from rainband.connectors.feeds.blocking import BlockingFeed, wait_for_room
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.tap import BATCH_EVENTS, Tap
from rainband.connectors.files import sources
from rainband.connectors.posts.bookmark import stepped_back
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.post import Event, seconds_of
from rainband.connectors.posts.sources import PostFiles
from rainband.core.errors import UsageError
from rainband.core.places import Location, PathOrUrl
from rainband.flow.source import Chunk, Reading, Source

Files = PathOrUrl | Sequence[PathOrUrl | sources.Source]

_SHORTEST_SLEEP_SECS, _LONGEST_SLEEP_SECS = 0.01, 0.1


def replay_posts(
    files: Files,
    speed: float = 1,
    *,
    options: ReadOptions | None = None,
    languages: Iterable[str] = (),
) -> Source[Event]:
    """The files' events in time order, each when it is due. They keep their own times.

    Args:
        files: Paths or patterns of any files of posts.
        speed: At 60, an hour of posts takes a minute.
        languages: Codes such as "en". Posts that declare another are dropped.
    """
    return Feeds([Replay(files, options or ReadOptions(), speed)], languages)


class Replay(BlockingFeed):
    """The cursor is a position of `PostFiles`."""

    name = "replay"
    is_endless = False

    def __init__(self, files: Files, options: ReadOptions, speed: float) -> None:
        if not speed > 0:
            raise UsageError(f"The speed of a replay must be above 0, not {speed:g}.")
        named = files if isinstance(files, Sequence) and not isinstance(files, str) else [files]
        inputs = [each for each in named if isinstance(each, sources.Source)]
        inputs += sources.find_sources(e for e in named if not isinstance(e, sources.Source))
        for pipe in (each for each in inputs if each.path is None or each.path.is_fifo()):
            raise UsageError(f"{pipe.name} cannot be replayed: save it, and name the file.")
        self._files, self._speed = PostFiles(inputs, options, memory=sys.maxsize), speed

    def local_files(self) -> Sequence[Location]:
        return self._files.local_files()

    def pump(self, tap: Tap) -> None:
        tap.connected()
        reading, pace, bad_records = Reading(tap.cursor, BATCH_EVENTS), _Pace(self._speed), 0
        for chunk in self._files.read(reading):
            figures = self._files.metrics()
            tap.tally.bad_records += figures.get("bad records", 0) - bad_records
            bad_records = figures.get("bad records", 0)
            if not chunk.records:
                tap.put([], chunk.position)
            elif not _play(chunk, pace, tap):
                return
        tap.late_secs = None
        if reading.failure:
            raise reading.failure


class _Pace:
    """The first event that has a time is due at once. One that has none goes with the last."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._start: tuple[float, float] | None = None

    def moments(self, events: Sequence[Event]) -> list[float]:
        """When each is due, by the monotonic clock."""
        return list(accumulate(map(self._moment, seconds_of(events)), max))

    def _moment(self, secs: float) -> float:
        if math.isnan(secs):
            return 0
        self._start = first_secs, began_at = self._start or (secs, time.monotonic())
        return began_at + (secs - first_secs) / self._speed


def _play(chunk: Chunk, pace: _Pace, tap: Tap) -> bool:
    """Return whether more is wanted."""
    events, done = chunk.records[0].events, 0
    moments = pace.moments(events)
    while done < len(events):
        if not wait_for_room(tap):
            return False
        now = time.monotonic()
        tap.late_secs = now - (moments[done] or now)
        if (due := bisect_right(moments, now)) > done:
            tap.put(tap.wanted(events[done:due]), stepped_back(chunk.position, len(events) - due))
            done = due
        else:
            time.sleep(min(max(moments[done] - now, _SHORTEST_SLEEP_SECS), _LONGEST_SLEEP_SECS))
    return True
