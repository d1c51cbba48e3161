"""The queries of `shapes` as flows with column steps.

QUERY=hot_key INPUT=FOLDER OUTPUT=hot_key.parquet rainband run with_shapes.py
"""

import os
from typing import Any

import polars as pl

from rainband import Flow, agg
from rainband.connectors import read_parquet, write_parquet
from rainband.flow import DataStream

flow = Flow("shapes")


def read(table: str, **event_time: Any) -> DataStream[Any]:
    return flow.read(read_parquet(f"{os.environ['INPUT']}/{table}.parquet"), **event_time)


def string_keys(table: str = "users") -> DataStream[Any]:
    users = read(table, time="at", lateness="4s").key_by("name")
    return users.tumbling("1m").agg(visits=agg.count(), amount=agg.sum("amount"))


def compound_keys() -> DataStream[Any]:
    sales = read("sales", time="at", lateness="4s").key_by("country", "shop", "paid")
    return sales.tumbling("1m").agg(mean=agg.mean("amount"))


def million_keys() -> DataStream[Any]:
    return read("accounts").key_by("account").agg(payments=agg.count(), amount=agg.sum("amount"))


def hot_key() -> DataStream[Any]:
    pages = read("pages").key_by("page")
    return pages.agg(visits=agg.count(), visitors=agg.count_distinct("visitor"))


def wide_rows() -> DataStream[Any]:
    return read("wide").filter(pl.col("number_0") % 2 == 0)


def nested_rows() -> DataStream[Any]:
    upstairs = read("orders").filter(pl.col("buyer").struct["address"].struct["floor"] > 1)
    return upstairs.with_columns(total=pl.col("prices").list.sum())


def tiny_batches() -> DataStream[Any]:
    return string_keys("few_users")


def two_workers() -> DataStream[Any]:
    return string_keys()


globals()[os.environ["QUERY"]]().write(write_parquet(os.environ["OUTPUT"]))
