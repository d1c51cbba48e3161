"""Sums each shop's orders by the minute, from Parquet files and then from Kafka, each order once.

LIVE_FROM=2024-03-04T12:00Z rainband run examples/event_time/backfill.py --state state

The folder HISTORY has files such as shop=north/0.parquet, with the columns order, cents and at. The
topic `orders` has those and shop, as JSON. Choose LIVE_FROM a little before the history ends.
Without it the job ends with the history, and a later run on the same state may add it.

OUT is a SQLite file. On Storm, give a Redis URL, and LIVE_FROM from the first run.
"""

import os

import polars as pl

from examples.event_time.settings import KAFKA, PREFIX
from rainband import Flow, agg
from rainband.connectors import read_kafka, read_parquet, write_redis_stream, write_sqlite

HISTORY, OUT = os.environ.get("HISTORY", "orders"), os.environ.get("OUT", "minutes.db")

flow = Flow("backfill")
orders = flow.read(read_parquet(HISTORY), time="at", name="history")
if start := os.environ.get("LIVE_FROM"):
    types = {"at": pl.Datetime("us", "UTC")}
    topic = read_kafka(KAFKA, f"{PREFIX}orders", start=start, schema=types)
    orders = orders.merge(flow.read(topic, time="at", name="live"))

shops = orders.key_by("order").distinct(expire_after="1d", name="once").key_by("shop")
minutes = shops.tumbling("1m", name="by-minute").agg(orders=agg.count(), cents=agg.sum("cents"))
sink = write_redis_stream(OUT, f"{PREFIX}minutes") if "://" in OUT else write_sqlite(OUT, "minutes")
minutes.write(sink, name="minutes")
