"""Posts, and the files that hold them."""

from rainband.connectors.files.sources import DamagedInputError
from rainband.connectors.posts.flow_source import read_posts
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.reader import PostReader

__all__ = [
    "DamagedInputError",
    "Deletion",
    "Event",
    "Post",
    "PostReader",
    "ReadOptions",
    "read_posts",
]
