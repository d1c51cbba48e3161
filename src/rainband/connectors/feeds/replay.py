"""Files of posts, played at the pace of their own times."""

import math
import sys
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from rainband.connectors.feeds.context import MAX_PUT_EVENTS, FeedContext
from rainband.connectors.feeds.feed import BlockingFeed, wait_for_capacity
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.offsets import rewind_position
from rainband.connectors.posts.post import Event, seconds_of
from rainband.connectors.posts.source import PostFileSource
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Source
from rainband.formats import inputs as sources
from rainband.fs import Location, PathOrUrl

ReplayFiles = PathOrUrl | Sequence[PathOrUrl | sources.InputFile]

_MIN_SLEEP_SECS, _MAX_SLEEP_SECS = 0.01, 0.1


def replay_posts(
    files: ReplayFiles,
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
    return FeedSource([ReplayFeed(files, options or ReadOptions(), speed)], languages)


class ReplayFeed(BlockingFeed):
    """The cursor is a position of `PostFileSource`."""

    name = "replay"
    is_endless = False

    def __init__(self, files: ReplayFiles, options: ReadOptions, speed: float) -> None:
        if not speed > 0:
            raise UsageError(f"The speed of a replay must be above 0, not {speed:g}.")
        named = files if isinstance(files, Sequence) and not isinstance(files, str) else [files]
        inputs = [each for each in named if isinstance(each, sources.InputFile)]
        inputs += sources.find_inputs(e for e in named if not isinstance(e, sources.InputFile))
        for pipe in (each for each in inputs if each.path is None or each.path.is_fifo()):
            raise UsageError(f"{pipe.name} cannot be replayed: save it, and name the file.")
        self._files, self._speed = PostFileSource(inputs, options, memory=sys.maxsize), speed

    def local_files(self) -> Sequence[Location]:
        return self._files.local_files()

    def follow_blocking(self, context: FeedContext) -> None:
        context.connected()
        reading, pace, bad_records = (
            Reading(context.cursor, MAX_PUT_EVENTS),
            _ReplayClock(self._speed),
            0,
        )
        for chunk in self._files.read(reading):
            figures = self._files.metrics()
            context.stats.bad_records += figures.get("bad records", 0) - bad_records
            bad_records = figures.get("bad records", 0)
            if not chunk.records:
                context.put([], chunk.position)
            elif not _play(chunk, pace, context):
                return
        context.lag_secs = None
        if reading.failure:
            raise reading.failure


class _ReplayClock:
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


def _play(chunk: Chunk, pace: _ReplayClock, context: FeedContext) -> bool:
    """Return whether more is wanted."""
    events, done = chunk.records[0].events, 0
    moments = pace.moments(events)
    while done < len(events):
        if not wait_for_capacity(context):
            return False
        now = time.monotonic()
        context.lag_secs = now - (moments[done] or now)
        if (due := bisect_right(moments, now)) > done:
            context.put(
                context.wanted(events[done:due]), rewind_position(chunk.position, len(events) - due)
            )
            done = due
        else:
            time.sleep(min(max(moments[done] - now, _MIN_SLEEP_SECS), _MAX_SLEEP_SECS))
    return True
