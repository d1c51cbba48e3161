"""Copies feeds to a Redis stream, and takes posts over HTTP. The test fills in the capitals."""

from rainband import Flow
from rainband.connectors import write_redis_stream
from rainband.connectors.feeds import read_feeds

flow = Flow("feeds")
posts = flow.read(read_feeds("SPECS".split()))  # noqa: SIM905
posts.map(lambda post: {"text": post.text}).write(write_redis_stream("REDIS", "NAME"))
