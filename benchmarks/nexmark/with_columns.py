"""The auction queries as flows with column steps.

QUERY=hot INPUT=FOLDER FORMAT=parquet OUTPUT=hot.parquet rainband run with_columns.py
"""

import os
from typing import Any

import polars as pl

from rainband import Flow, agg
from rainband.connectors import read_csv, read_jsonl, read_parquet, write_file
from rainband.flow import DataStream

flow = Flow("auctions")


def read(table: str, **event_time: Any) -> DataStream[Any]:
    path = f"{os.environ['INPUT']}/{table}.{os.environ['FORMAT']}"
    if path.endswith(".parquet"):
        return flow.read(read_parquet(path), **event_time)
    schema = {"at": pl.Datetime("ms", "UTC")}
    if path.endswith(".csv"):
        return flow.read(read_csv(path, schema=schema), **event_time)
    return flow.read(read_jsonl(path, schema=schema), **event_time)


def timed(table: str) -> DataStream[Any]:
    return read(table, time="at", lateness="4s")


def convert() -> DataStream[Any]:
    return read("bid").select("auction", "bidder", pl.col("price") * 0.908, "at")


def select() -> DataStream[Any]:
    return read("bid").filter(pl.col("auction") % 123 == 0).select("auction", "price")


def sellers() -> DataStream[Any]:
    auctions = read("auction").filter(pl.col("category") == 10)
    people = read("person").filter(pl.col("state").is_in(["CA", "ID", "OR"]))
    sales = auctions.join(people, left_on="seller", right_on="id")
    return sales.select("name", "city", "state", "id")


def hot() -> DataStream[Any]:
    return timed("bid").key_by("auction").sliding("10s", "2s").agg(bids=agg.count())


def highest() -> DataStream[Any]:
    return timed("bid").key_by("channel").tumbling("10s").agg(price=agg.max("price"))


def sessions() -> DataStream[Any]:
    return timed("bid").key_by("bidder").sessions("10s").agg(bids=agg.count())


def bidders() -> DataStream[Any]:
    return timed("bid").key_by("channel").tumbling("1m").agg(bidders=agg.count_distinct("bidder"))


def stats() -> DataStream[Any]:
    bids = read("bid").key_by("auction")
    return bids.agg(
        bids=agg.count(), low=agg.min("price"), high=agg.max("price"), mean=agg.mean("price")
    )


def enrich() -> DataStream[Any]:
    auctions = timed("auction").filter(pl.col("category") == 10)
    bids = timed("bid").join(auctions, left_on="auction", right_on="id", within="60s")
    return bids.select("auction", "price", "item")


globals()[os.environ["QUERY"]]().write(write_file(os.environ["OUTPUT"]))
