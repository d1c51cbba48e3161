"""Presents a source's files as splits, each of which has a watermark of its own."""

import time
from collections.abc import Collection, Mapping, Sequence
from operator import indexOf

from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets
from rainband.connectors.files.reading.rotation import ROTATION_SETTLE_SECS

_EARLIER_FILES, _UNREAD_FILES = "earlier files", "unread files"
_INACTIVE_SECS = 300


class FileSplits:
    """Is told of a reader's progress. This base class reports no splits."""

    def __init__(self, offsets: FileOffsets) -> None:
        self._offsets = offsets

    def current(self) -> tuple[Mapping[str, int | None] | None, int]:
        """Return a chunk's `splits` and `split_numbers`. The mapping is never changed."""
        return None, 0

    def on_scan(self, present: Collection[int], due: Sequence[int]) -> None:
        """Note all the files, and those that will now be read, in reading order."""

    def on_growth(self, due: Sequence[int]) -> None:
        """Note files that were found to have changed between scans."""

    def on_begin(self, file_id: int) -> None:
        """Note the file from which the next blocks come."""

    def on_end(self, file_id: int) -> None:
        """Note that a file is read to its end."""


class BoundedSplits(FileSplits):
    """The last file is a split, and all the files before it share another.

    Any unread file holds the watermark, so a split for each would only make the batches smaller.
    """

    def __init__(self, offsets: FileOffsets) -> None:
        super().__init__(offsets)
        self._last_id: int | None = None
        self._splits: dict[str, int | None] = {}

    def current(self) -> tuple[Mapping[str, int | None], int]:
        return self._splits, 0

    def on_scan(self, present: Collection[int], due: Sequence[int]) -> None:
        if due:
            unread = [file_id for file_id in due if self._offsets[file_id].may_have_more]
            self._last_id = (unread or due)[-1]
            self._splits = {_EARLIER_FILES: None, self._offsets[self._last_id].name: None}

    def on_begin(self, file_id: int) -> None:
        if file_id == self._last_id:
            self._splits = {self._offsets[file_id].name: None}


class FollowedSplits(FileSplits):
    """Each file is a split, until it is read to its end and its writer seems to have moved on.

    Files that are already inactive when they are found share one split, since there may be
    thousands. Another split, which has no records, holds the watermark until they are all read.
    """

    def __init__(self, offsets: FileOffsets) -> None:
        super().__init__(offsets)
        self._ids: dict[str, int] = {}
        self._lags: dict[str, int | None] = {}
        self._inactive_unread: set[int] = set()
        self._reading_name = ""
        self._last_change_ns = 0
        self._current: tuple[Mapping[str, int | None], int] | None = None

    def current(self) -> tuple[Mapping[str, int | None], int]:
        if self._current is None:
            shared = (_EARLIER_FILES, _UNREAD_FILES) if self._inactive_unread else ()
            name, lags = self._reading_name, dict.fromkeys(shared) | self._lags
            self._current = lags, indexOf(lags, name) if name in lags else 0
        return self._current

    def on_scan(self, present: Collection[int], due: Sequence[int]) -> None:
        if due:
            self._last_change_ns = max(self._offsets[file_id].changed_ns for file_id in present)
        for name, file_id in list(self._ids.items()):
            entry = self._offsets[file_id] if file_id in present else None
            if entry is None or entry.name != name or self._is_inactive(entry):
                self._remove(name)
        inactive = {file_id for file_id in due if self._is_inactive(self._offsets[file_id])}
        if inactive != self._inactive_unread:
            self._inactive_unread, self._current = inactive, None
        self.on_growth([file_id for file_id in due if file_id not in inactive])

    def on_growth(self, due: Sequence[int]) -> None:
        for file_id in due:
            self._set_lag(file_id, None)

    def on_begin(self, file_id: int) -> None:
        if file_id not in self._inactive_unread:
            self._reading_name = self._offsets[file_id].name
            self._set_lag(file_id, None)
        elif self._reading_name != _EARLIER_FILES:
            self._reading_name, self._current = _EARLIER_FILES, None

    def on_end(self, file_id: int) -> None:
        if file_id in self._inactive_unread:
            self._inactive_unread.remove(file_id)
            self._current = self._current if self._inactive_unread else None
            return
        entry = self._offsets[file_id]
        self._last_change_ns = max(self._last_change_ns, entry.changed_ns)
        self._set_lag(file_id, 0)
        if self._is_inactive(entry):
            self._remove(entry.name)

    def _is_inactive(self, entry: FileOffset) -> bool:
        quiet_secs = time.time() - entry.changed_ns / 1e9
        limit_secs = _INACTIVE_SECS if entry.path == entry.origin else ROTATION_SETTLE_SECS
        return quiet_secs > limit_secs and entry.changed_ns < self._last_change_ns

    def _set_lag(self, file_id: int, lag: int | None) -> None:
        name = self._offsets[file_id].name
        self._ids[name], self._lags[name], self._current = file_id, lag, None

    def _remove(self, name: str) -> None:
        del self._ids[name], self._lags[name]
        self._current = None
