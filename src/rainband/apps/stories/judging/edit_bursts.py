"""Notices when several people edit one page of Wikipedia in a short time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from zlib import crc32

import msgspec

from rainband.apps.stories.results import Corroboration
from rainband.connectors.feeds.edit import Edit

BURST_EDITS, BURST_EDITORS, BURST_SPAN = 5, 3, timedelta(hours=1)
_MOST_PAGES = 100_000
_MOST_EDITS = 500


class _Page(msgspec.Struct, array_like=True):
    edits: list[tuple[datetime, int]] = []
    """The time of each, and a checksum in place of its editor."""
    told_at: int = 0
    """How many there were when its burst was last told."""


class Bursts:
    def __init__(self) -> None:
        self._pages: dict[str, _Page] = {}
        """The one edited last comes last."""

    def add(self, edits: list[Edit]) -> Iterator[Corroboration]:
        """Yield each burst when it begins, and again whenever it has doubled."""
        for edit in edits:
            since = edit.time - BURST_SPAN
            self._drop_before(since)
            page = self._pages.pop(name := f"{edit.wiki} {edit.title}", None) or _Page()
            self._pages[name] = page
            page.edits = [each for each in page.edits[1 - _MOST_EDITS :] if each[0] > since]
            page.edits.append((edit.time, crc32(edit.editor.encode())))
            count, editors = len(page.edits), len({editor for _, editor in page.edits})
            page.told_at = min(page.told_at, count) if count >= BURST_EDITS else 0
            if count >= max(BURST_EDITS, 2 * page.told_at) and editors >= BURST_EDITORS:
                page.told_at = count
                yield Corroboration(edit.title, edit.link, count, editors, edit.time)

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._pages)

    def restore(self, saved: bytes) -> None:
        self._pages = msgspec.msgpack.decode(saved, type=dict[str, _Page])

    def _drop_before(self, time: datetime) -> None:
        while self._pages:
            name, page = next(iter(self._pages.items()))
            if page.edits[-1][0] > time and len(self._pages) < _MOST_PAGES:
                return
            del self._pages[name]
