"""Feeds of posts. A post's position is made of its id, which a replay and a deletion both have."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rainband.apps.sampling.formats import Listed, Piece
from rainband.apps.sampling.inputs import Input
from rainband.apps.sampling.options import Options
from rainband.apps.sampling.reading import POSTS, Block, Reader, Withdrawal, now
from rainband.apps.sampling.shapes import JSON, Shape
from rainband.connectors.feeds import read_feeds, record_row
from rainband.connectors.posts.post import Deletion, Post
from rainband.flow.sampling.hashes import number_of
from rainband.flow.source import Reject
from rainband.flow.times import instant_of


class PostReader(Reader):
    follows_clock = True

    def __init__(self, found: Input, options: Options) -> None:
        super().__init__(found, options)
        self.source = read_feeds(found.names)

    def blocks(self, records: Any, reject: Reject) -> Iterator[Block | Withdrawal]:
        events = self.source.decode(records, reject)
        if posts := [each for each in events if isinstance(each, Post)]:
            rows = Listed(msgspec.json.encode(record_row(each)) for each in posts)
            times = [instant_of(each.time) if each.time else now() for each in posts]
            positions = [number_of(each.id) for each in posts]
            piece = Piece(Shape(JSON), rows, "a feed")
            block = self._block(
                piece, "", positions, times if self._options.window else None, reject
            )
            yield block._replace(source=POSTS, ranks=times)
        if deletions := [each for each in events if isinstance(each, Deletion)]:
            ids = [number_of(each.id) for each in deletions if not each.author]
            yield Withdrawal(ids, {each.author for each in deletions if each.author})
