"""The auction queries as flows with Python functions, on JSON lines.

QUERY=hot INPUT=FOLDER OUTPUT=hot.jsonl rainband run with_functions.py
"""

import os
from operator import ior, itemgetter
from typing import Any

from benchmarks.nexmark import functions
from rainband import Flow
from rainband.connectors import read_jsonl, write_jsonl
from rainband.flow import DataStream

EVENT_TIME: dict[str, Any] = {"time": itemgetter("at"), "lateness": "4s"}

flow = Flow("auctions")


def read(table: str) -> DataStream[Any]:
    return flow.read(read_jsonl(f"{os.environ['INPUT']}/{table}.jsonl"))


def named(windows: DataStream[Any], key: str, value: str) -> DataStream[Any]:
    return windows.map(lambda window: {key: window.key, "start": window.start, value: window.value})


def convert() -> DataStream[Any]:
    return read("bid").map(functions.in_euros)


def select() -> DataStream[Any]:
    return read("bid").filter(functions.is_selected).map(functions.offer)


def sellers() -> DataStream[Any]:
    auctions = read("auction").filter(functions.is_in_category).key_by(itemgetter("seller"))
    people = read("person").filter(functions.is_local).key_by(itemgetter("id"))
    return auctions.join(people).map(lambda pair: functions.sale(*pair))


def hot() -> DataStream[Any]:
    windows = read("bid").key_by(itemgetter("auction")).sliding("10s", "2s", **EVENT_TIME)
    return named(windows.count(), "auction", "bids")


def highest() -> DataStream[Any]:
    windows = read("bid").key_by(itemgetter("channel")).tumbling("10s", **EVENT_TIME)
    return named(windows.aggregate(int, functions.higher, max), "channel", "price")


def sessions() -> DataStream[Any]:
    windows = read("bid").key_by(itemgetter("bidder")).sessions("10s", **EVENT_TIME)
    return named(windows.count(), "bidder", "bids")


def bidders() -> DataStream[Any]:
    windows = read("bid").key_by(itemgetter("channel")).tumbling("1m", **EVENT_TIME)
    counts = windows.aggregate(set[int], functions.add_bidder, ior, finish=len)
    return named(counts, "channel", "bidders")


def stats() -> DataStream[Any]:
    bids = read("bid").key_by(itemgetter("auction"))
    prices = bids.aggregate(functions.no_prices, functions.add_price, functions.merge_prices)
    return prices.map(lambda entry: functions.summary(*entry))


def enrich() -> DataStream[Any]:
    auctions = read("auction").filter(functions.is_in_category).key_by(itemgetter("id"))
    pairs = read("bid").key_by(itemgetter("auction")).join(auctions, within="60s", **EVENT_TIME)
    return pairs.map(lambda pair: functions.with_item(*pair))


globals()[os.environ["QUERY"]]().write(write_jsonl(os.environ["OUTPUT"]))
