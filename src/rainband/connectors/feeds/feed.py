"""What is asked of each kind of feed, and how it is kept going."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from rainband.connectors.feeds.tap import Tap
from rainband.core.backoff import Backoff
from rainband.core.errors import UsageError
from rainband.core.places import Location

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECS = 0.25
_FIRST_TRIES = 3
_STEADY_SECS = 30


class InterruptedFeedError(Exception):
    """Another try may succeed. The message is a clause, such as "it answered 503"."""

    def __init__(self, problem: str, *, wait_secs: float = 0) -> None:
        super().__init__(problem)
        self.wait_secs = wait_secs


class UnreachableError(InterruptedFeedError):
    """No connection was made. If none ever was, the address is taken to be wrong."""


class RefusedError(InterruptedFeedError):
    """The service blames the request. That is believed unless it has served this run before."""


class Feed(ABC):
    """Making one opens nothing. What belongs to one reading is kept in that reading's `Tap`."""

    name: str
    """In positions, metrics, messages and `Post.feed`. It holds no secret."""
    memory: tuple[int, float] = (10_000, 600)
    """How many ids are remembered, and for how many seconds at most."""
    longest_pause_secs = 60.0
    is_endless = True
    can_rewind = True
    acknowledges = False

    @abstractmethod
    async def follow(self, tap: Tap) -> None:
        """Put what follows the tap's cursor, and return only if the feed has ended for good.

        After an `InterruptedFeedError` it is called again. Any other error stops the job.
        """

    def local_files(self) -> Sequence[Location]:
        return ()

    def check_for_cluster(self) -> None:  # noqa: B027
        """Raise `UsageError` if it cannot work on another machine."""


async def keep_following(feed: Feed, tap: Tap) -> None:
    failures = 0
    while True:
        began_at, delivered = time.monotonic(), tap.delivered
        try:
            return await feed.follow(tap)
        except InterruptedFeedError as error:
            has_lasted = not tap.down_since and time.monotonic() - began_at > _STEADY_SECS
            failures = 1 if has_lasted or tap.delivered > delivered else failures + 1
            tap.disconnected()
            _report(tap, error, failures)
            pause_secs = Backoff(_FIRST_PAUSE_SECS, feed.longest_pause_secs).delay_secs(failures)
            await asyncio.sleep(error.wait_secs + pause_secs * random.uniform(0.5, 1))


def _report(tap: Tap, error: InterruptedFeedError, failures: int) -> None:
    is_unknown = isinstance(error, UnreachableError) and tap.cursor is None
    is_mistake = isinstance(error, RefusedError) or (is_unknown and failures >= _FIRST_TRIES)
    if is_mistake and not tap.tally.has_answered:
        raise UsageError(f"Cannot read {tap.name}, because {error}: check its address.") from None
    # Services cut connections as a matter of routine, which the first try again mends.
    is_news = (failures > 1 or error.wait_secs) and (tap.tally.has_answered or not is_unknown)
    if is_news and not tap.is_outage_reported:
        tap.is_outage_reported = True
        log.warning("Cannot read %s, because %s. Trying again until it is back.", tap.name, error)
