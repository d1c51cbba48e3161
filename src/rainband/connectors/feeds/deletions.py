"""Drops the posts that a feed delivers after the deletion that names them."""

from collections.abc import Sequence

from rainband.connectors.feeds.dedup import RecentIds, digest
from rainband.connectors.posts.post import Deletion, Event, seconds_of

_MAX_AUTHORS = 1000

SavedAuthors = tuple[tuple[bytes, float], ...]
"""The digest of each deleted author and the Unix time of the deletion, oldest first."""


def deletion_key(post_id: str) -> str:
    """Return the key under which a post's deletion is among the recent ids."""
    return f"\0{post_id}"


class RecentDeletions:
    """An author may return, so a post whose time is after the author's deletion is kept."""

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
                authors[key] = max(secs, authors.pop(key, secs))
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
        return deleted_secs is not None and secs <= deleted_secs
