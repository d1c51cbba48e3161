"""Drops the posts that a feed or a pipe delivers after the deletion that names them."""

import math
import time
from collections.abc import Sequence
from typing import Any

from rainband.connectors.posts.dedup import RecentIds, digest
from rainband.connectors.posts.post import Deletion, Event, RecordBatch, seconds_of

_MAX_AUTHORS = 1000
_MAX_PIPED_IDS = 2000

SavedAuthors = tuple[tuple[bytes, float], ...]
"""The digest of each deleted author and the Unix time of the deletion, oldest first."""


def deletion_key(post_id: str) -> str:
    """Return the key under which a post's deletion is among the recent ids."""
    return f"\0{post_id}"


class RecentDeletions:
    """An author may return, so a post whose time is after the author's deletion is kept.

    A deletion with no time counts from its arrival. A post with no time shows no return.
    """

    def __init__(self, saved: SavedAuthors, recent_ids: RecentIds) -> None:
        self.saved, self._recent_ids = saved, recent_ids
        self._authors = dict(saved)

    def filter(self, events: Sequence[Event]) -> list[Event]:
        """Note the deletions, and return the events without the posts that follow theirs."""
        kept: list[Event] = []
        ids, authors, has_new_author = set[str](), self._authors, False
        for event, secs in zip(events, seconds_of(events), strict=True):
            if not isinstance(event, Deletion):
                if event.id in ids or self._is_deleted(event, secs):
                    continue
            elif event.author:
                key, has_new_author = digest(event.author), True
                deleted_secs = time.time() if math.isnan(secs) else secs
                authors[key] = max(deleted_secs, authors.pop(key, deleted_secs))
                if len(authors) > _MAX_AUTHORS:
                    del authors[next(iter(authors))]
            else:
                ids.add(event.id)
            kept.append(event)
        if has_new_author:
            self.saved = tuple(authors.items())
        return kept

    def _is_deleted(self, post: Event, secs: float) -> bool:
        if deletion_key(post.id) in self._recent_ids:
            return True
        deleted_secs = self._authors.get(digest(post.author or "")) if self._authors else None
        return deleted_secs is not None and (secs <= deleted_secs or math.isnan(secs))


class PipedDeletions:
    """`RecentDeletions` for pipes, which have no recent ids but those of their deletions.

    Args:
        saved: The value of `saved` in an earlier run. It is None until there is a deletion.
    """

    def __init__(self, saved: Any = None) -> None:
        self.saved = saved
        ids, authors = saved or (None, ())
        self._ids = RecentIds(ids, _MAX_PIPED_IDS, math.inf)
        self._deletions = RecentDeletions(authors, self._ids)

    def filter(self, batch: RecordBatch) -> RecordBatch:
        has_deletions = any(batch.columns.is_deletion)
        if not (has_deletions or self.saved):
            return batch
        kept = self._deletions.filter(batch.events)
        if has_deletions:
            ids = [event.id for event in kept if isinstance(event, Deletion) and not event.author]
            self._ids.add_new(ids, map(deletion_key, ids), 0)
            self.saved = self._ids.saved, self._deletions.saved
        return batch if len(kept) == len(batch) else RecordBatch(kept)
