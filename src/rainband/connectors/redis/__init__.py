"""The Redis stream source, and the Redis stream and hash sinks."""

from rainband.connectors.redis.sink import write_redis_hash, write_redis_stream
from rainband.connectors.redis.source import RedisEntry, read_redis_stream

__all__ = ["RedisEntry", "read_redis_stream", "write_redis_hash", "write_redis_stream"]
