"""Running totals from Kafka to Redis. A test fills in the names."""

import time

from rainband import Flow
from rainband.connectors import read_kafka, write_redis_hash, write_redis_stream


def add(total, number):
    time.sleep(0.001)
    return (total := (total or 0) + number), {"number": number, "total": total}


flow = Flow("NAME")
keyed = flow.read(read_kafka("KAFKA", "NAME")).key_by(lambda number: number % 50)
keyed.stateful_map(add).write(write_redis_stream("REDIS", "NAME-rows"))
counts = keyed.count()
counts.write(write_redis_hash("REDIS", "NAME-counts"))
counts.expose("NAME-count")
flow.panel("calls", kind="counter").reply(len)
