"""Social media posts, and the readers and sources for files of them."""

from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.reader import PostReader
from rainband.connectors.posts.source import read_posts
from rainband.formats.inputs import DamagedInputError

__all__ = [
    "DamagedInputError",
    "Deletion",
    "Event",
    "Post",
    "PostReader",
    "ReadOptions",
    "read_posts",
]
