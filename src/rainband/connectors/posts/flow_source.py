"""Files of posts, as a source for any flow."""

import sys
from typing import Any

from rainband.connectors.files.sources import find_sources
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.sources import PostFiles
from rainband.core.errors import UsageError
from rainband.core.places import PathOrUrl
from rainband.flow.source import Reject, Source


def read_posts(*paths: PathOrUrl, options: ReadOptions | None = None) -> Source[Event]:
    """The posts and deletions that a `PostReader` gives. A later run reads only what is new."""
    files = find_sources(paths)
    for pipe in (each for each in files if each.is_pipe):
        raise UsageError(f"read_posts cannot read {pipe.name}: save it, and name the file.")
    source: Source[Any] = _Events(files, options or ReadOptions(), memory=sys.maxsize)
    return source


class _Events(PostFiles):
    def decode(self, records: Any, reject: Reject) -> list[Event]:
        return [event for page in records for event in page.events]
