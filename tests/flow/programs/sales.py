"""Column steps of every stateful kind, over the sales in sales.parquet."""

import time

import polars as pl

from rainband import Flow, agg
from rainband.connectors import read_parquet, write_jsonl, write_parquet


def slowly(ids):
    time.sleep(len(ids) / 4000)  # Leaves time for kills.
    return ids


flow = Flow("sales")
sales = flow.read(read_parquet("sales.parquet"), time="at", lateness="5s")
sales = sales.with_columns(pl.col("id").map_batches(slowly, pl.Int64, is_elementwise=True))
shops = sales.key_by("shop")
windows = shops.sliding("20s", "10s").agg(total=agg.sum("price"), name="windows")
windows.write(write_jsonl("windows.jsonl"))
shops.agg(prices=agg.count_distinct("price")).write(write_parquet("shops.parquet"))
pairs = sales.join(sales, left_on="id", right_on=pl.col("id") + 7, how="left", within="1s")
pairs.select("id", "shop", "price_right").write(write_parquet("pairs", partition_by="shop"))
