"""Alerts on an order with no payment within 15 minutes, and on three failures, then a success.

rainband run examples/event_time/payment_alerts.py --state state

It reads two Kafka topics, and writes the Redis streams `unpaid` and `suspicious`:

    orders    {"order": 1, "at": "2024-03-04T12:00:00Z"}
    payments  {"order": 1, "card": "c7", "ok": false, "at": "2024-03-04T12:01:30Z"}
"""

from collections.abc import Iterator
from typing import Any

from examples.event_time.settings import KAFKA, PREFIX, REDIS
from rainband import Flow
from rainband.connectors import read_kafka, write_redis_stream
from rainband.flow import KeyContext

Row = dict[str, Any]


def await_payment(order: KeyContext[Any], event: Row) -> None:
    if event.get("ok") is None:
        order.set_timer("15m")
    elif event["ok"]:
        order.cancel_timer()


def report_unpaid(order: KeyContext[Any], timer: str) -> Iterator[Row]:
    yield {"order": order.key, "due": order.time}


def count_failures(card: KeyContext[Any], payment: Row) -> Iterator[Row]:
    failures = card.state or 0
    if payment["ok"] and failures >= 3:
        yield {"card": card.key, "order": payment["order"], "failures": failures}
    card.state = None if payment["ok"] else failures + 1


flow = Flow("payment-alerts")
orders = flow.read(read_kafka(KAFKA, f"{PREFIX}orders"), time="at", name="orders")
payments = flow.read(read_kafka(KAFKA, f"{PREFIX}payments"), time="at", name="payments")

unpaid = orders.merge(payments).key_by("order").process(await_payment, report_unpaid, name="await")
unpaid.write(write_redis_stream(REDIS, f"{PREFIX}unpaid"), name="unpaid")
suspicious = payments.key_by("card").process(count_failures, name="failures")
suspicious.write(write_redis_stream(REDIS, f"{PREFIX}suspicious"), name="suspicious")
