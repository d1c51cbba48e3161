"""Redis streams in and out, and Redis hashes out."""

from rainband.connectors.redis.sink import write_redis_hash, write_redis_stream
from rainband.connectors.redis.source import RedisEntry, read_redis_stream

__all__ = ["RedisEntry", "read_redis_stream", "write_redis_hash", "write_redis_stream"]
