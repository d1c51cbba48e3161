"""Sums paid orders by the customer's country, for each minute and each day in Berlin.

rainband run examples/event_time/sales_by_country.py --state state

It reads three Kafka topics, and writes the Redis streams `minutes` and `days`:

    orders     {"order": 1, "customer": 7, "at": "2024-03-30T22:58:00Z"}
    payments   {"order": 1, "cents": 1250, "at": "2024-03-30T22:59:30Z"}
    customers  {"country": "DE"} with the key 7, or a tombstone

An order counts at its own time, for the country that its customer had then.
"""

from examples.event_time.settings import KAFKA, PREFIX, REDIS
from rainband import Flow, agg
from rainband.connectors import read_kafka, write_redis_stream

flow = Flow("sales-by-country")
orders = flow.read(read_kafka(KAFKA, f"{PREFIX}orders"), time="at", name="orders")
payments = flow.read(read_kafka(KAFKA, f"{PREFIX}payments"), time="at", name="payments")
types = {"country": str}  # The topic may be empty at first.
changes = read_kafka(KAFKA, f"{PREFIX}customers", key="customer", timestamp="at", schema=types)
customers = flow.read(changes, time="at", name="customers")

paid = orders.join(payments, on="order", within="15m", name="paid")
sales = paid.join_asof(customers, by="customer", name="with-country").key_by("country")
totals = {"orders": agg.count(), "cents": agg.sum("cents")}
minutes = sales.tumbling("1m", name="by-minute").agg(**totals)
days = sales.tumbling("1d", zone="Europe/Berlin", name="by-day").agg(**totals)
minutes.write(write_redis_stream(REDIS, f"{PREFIX}minutes"), name="minutes")
days.write(write_redis_stream(REDIS, f"{PREFIX}days"), name="days")
