"""The query `highest`, on the JSON messages that a Kafka topic holds when the flow starts.

BROKERS=HOST:PORT TOPIC=bids OUTPUT=highest.parquet rainband run from_kafka.py
"""

import os

import polars as pl

from rainband import Flow, agg
from rainband.connectors import read_kafka, write_parquet

flow = Flow("auctions")
schema = {"at": pl.Datetime("ms", "UTC")}
topic = read_kafka(os.environ["BROKERS"], os.environ["TOPIC"], follow=False, schema=schema)
bids = flow.read(topic, time="at", lateness="4s")
highest = bids.key_by("channel").tumbling("10s").agg(price=agg.max("price"))
highest.write(write_parquet(os.environ["OUTPUT"]))
