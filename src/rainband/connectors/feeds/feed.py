"""What is asked of each kind of feed, and how it is kept going."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from rainband.connectors.feeds.context import CAPACITY_POLL_SECS, FeedContext
from rainband.core.backoff import Backoff
from rainband.core.errors import UsageError
from rainband.core.threads import in_thread
from rainband.fs import Location

log = logging.getLogger(__name__)

_INITIAL_BACKOFF_SECS = 0.25
_INITIAL_CONNECT_TRIES = 3
_STABLE_CONNECTION_SECS = 30


class RetriableFeedError(Exception):
    """Another try may succeed. The message is a clause, such as "it answered 503"."""

    def __init__(self, problem: str, *, wait_secs: float = 0) -> None:
        super().__init__(problem)
        self.wait_secs = wait_secs


class FeedUnreachableError(RetriableFeedError):
    """No connection was made. If none ever was, the address is taken to be wrong."""


class FeedRefusedError(RetriableFeedError):
    """The service blames the request. That is believed unless it has served this run before."""


class Feed(ABC):
    """Making one opens nothing. What belongs to one reading is kept in that reading's `FeedContext`."""

    name: str
    """In positions, metrics, messages and `Post.feed`. It holds no secret."""
    dedup_window: tuple[int, float] = (10_000, 600)
    """How many ids are remembered, and for how many seconds at most."""
    max_backoff_secs = 60.0
    is_endless = True
    can_rewind = True
    acknowledges = False

    @abstractmethod
    async def follow(self, context: FeedContext) -> None:
        """Put what follows the tap's cursor, and return only if the feed has ended for good.

        After an `RetriableFeedError` it is called again. Any other error stops the job.
        """

    def local_files(self) -> Sequence[Location]:
        return ()

    def check_for_cluster(self) -> None:  # noqa: B027
        """Raise `UsageError` if it cannot work on another machine."""


async def follow_with_retries(feed: Feed, context: FeedContext) -> None:
    failures = 0
    while True:
        began_at, delivered = time.monotonic(), context.delivered
        try:
            return await feed.follow(context)
        except RetriableFeedError as error:
            has_lasted = (
                not context.down_since and time.monotonic() - began_at > _STABLE_CONNECTION_SECS
            )
            failures = 1 if has_lasted or context.delivered > delivered else failures + 1
            context.disconnected()
            _report_failure(context, error, failures)
            pause_secs = Backoff(_INITIAL_BACKOFF_SECS, feed.max_backoff_secs).delay_secs(failures)
            await asyncio.sleep(error.wait_secs + pause_secs * random.uniform(0.5, 1))


def _report_failure(context: FeedContext, error: RetriableFeedError, failures: int) -> None:
    is_unknown = isinstance(error, FeedUnreachableError) and context.cursor is None
    is_mistake = isinstance(error, FeedRefusedError) or (
        is_unknown and failures >= _INITIAL_CONNECT_TRIES
    )
    if is_mistake and not context.stats.has_connected:
        raise UsageError(
            f"Cannot read {context.name}, because {error}: check its address."
        ) from None
    # Services cut connections as a matter of routine, which the first try again mends.
    is_news = (failures > 1 or error.wait_secs) and (context.stats.has_connected or not is_unknown)
    if is_news and not context.is_outage_reported:
        context.is_outage_reported = True
        log.warning(
            "Cannot read %s, because %s. Trying again until it is back.", context.name, error
        )


class BlockingFeed(Feed):
    async def follow(self, context: FeedContext) -> None:
        await in_thread(lambda: self.follow_blocking(context))

    @abstractmethod
    def follow_blocking(self, context: FeedContext) -> None:
        """Like `follow`, but it may block. It returns soon after the tap is closed."""


def wait_for_capacity(context: FeedContext) -> bool:
    """Return whether more is wanted."""
    while context.is_full and not context.is_closed:
        time.sleep(CAPACITY_POLL_SECS)
    return not context.is_closed
