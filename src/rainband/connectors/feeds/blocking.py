"""Feeds whose input is another source, which is read on a thread of its own."""

import time
from abc import abstractmethod

from rainband.connectors.feeds.feed import Feed
from rainband.connectors.feeds.tap import ROOM_POLL_SECS, Tap
from rainband.core.threads import in_thread


class BlockingFeed(Feed):
    async def follow(self, tap: Tap) -> None:
        await in_thread(lambda: self.pump(tap))

    @abstractmethod
    def pump(self, tap: Tap) -> None:
        """Like `follow`, but it may block. It returns soon after the tap is closed."""


def wait_for_room(tap: Tap) -> bool:
    """Return whether more is wanted."""
    while tap.is_full and not tap.is_closed:
        time.sleep(ROOM_POLL_SECS)
    return not tap.is_closed
