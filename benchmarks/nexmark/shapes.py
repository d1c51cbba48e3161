"""Inputs and settings that are unlike the auctions, each with its query in DuckDB's SQL."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.nexmark.events import ROW_GROUP_ROWS, Dice
from benchmarks.nexmark.queries import window_start


class Shape(NamedTuple):
    sql: str
    options: Sequence[str] = ()
    """For `rainband run`."""


def _user_totals(table: str) -> str:
    return f"""
        SELECT name, {window_start(60)}, count(*) AS visits, sum(amount)::BIGINT AS amount
        FROM {{{table}}} GROUP BY name, start
    """


SHAPES = {
    "string_keys": Shape(_user_totals("users")),
    "compound_keys": Shape(f"""
        SELECT country, shop, paid, {window_start(60)}, avg(amount) AS mean
        FROM {{sales}} GROUP BY country, shop, paid, start
    """),
    "million_keys": Shape("""
        SELECT account, count(*) AS payments, sum(amount)::BIGINT AS amount
        FROM {accounts} GROUP BY account
    """),
    "hot_key": Shape("""
        SELECT page, count(*) AS visits, count(DISTINCT visitor) AS visitors
        FROM {pages} GROUP BY page
    """),
    "wide_rows": Shape("SELECT * FROM {wide} WHERE number_0 % 2 = 0"),
    "nested_rows": Shape("""
        SELECT *, list_sum(prices)::BIGINT AS total FROM {orders} WHERE buyer.address.floor > 1
    """),
    "tiny_batches": Shape(_user_totals("few_users"), ["--option=rainband.batch.size=100"]),
    "two_workers": Shape(_user_totals("users"), ["--workers=2"]),
}


def write_shapes(folder: Path, rows: int) -> None:
    """Write each table as Parquet. Those whose rows cost much more have fewer."""
    tables: dict[str, tuple[Callable[[Dice], pl.DataFrame], int]] = {
        "users": (_users, rows),
        "few_users": (_users, rows // 50),
        "sales": (_sales, rows),
        "accounts": (_accounts, rows),
        "pages": (_pages, rows),
        "wide": (_wide, rows // 10),
        "orders": (_orders, rows // 2),
    }
    for seed, (name, (make, length)) in enumerate(tables.items()):
        dice = Dice(length, seed)
        table = make(dice).with_columns(at=dice.disordered_times(np.arange(length)))
        table.write_parquet(folder / f"{name}.parquet", row_group_size=ROW_GROUP_ROWS)


def _users(dice: Dice) -> pl.DataFrame:
    names = dice.labels("someone", 50_000) + "@example.org"
    return pl.DataFrame({"name": names, "amount": dice.prices()})


def _sales(dice: Dice) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "country": dice.labels("country", 50),
            "shop": dice.below(200),
            "paid": dice.fractions() < 0.8,
            "amount": dice.fractions() * 100,
        }
    )


def _accounts(dice: Dice) -> pl.DataFrame:
    # Every key appears, and in no order, so each batch changes keys all over the state.
    accounts = dice.fractions().argsort() % 1_000_000
    return pl.DataFrame({"account": accounts, "amount": dice.prices()})


def _pages(dice: Dice) -> pl.DataFrame:
    # The hot key has nine rows in ten, and a set of visitors that keeps growing.
    pages = np.where(dice.fractions() < 0.9, 0, dice.below(1_000))
    return pl.DataFrame({"page": pages, "visitor": dice.below(1_000_000)})


def _wide(dice: Dice) -> pl.DataFrame:
    return pl.DataFrame(
        {f"number_{n}": dice.below(1_000_000) for n in range(40)}
        | {f"fraction_{n}": dice.fractions() for n in range(40)}
        | {f"text_{n}": dice.labels("text", 1_000) for n in range(20)}
    )


def _orders(dice: Dice) -> pl.DataFrame:
    address = pl.struct(city=dice.labels("city", 500), floor=pl.Series(dice.below(4)))
    prices = pl.concat_list(pl.Series(f"price_{n}", dice.prices()) for n in range(5))
    return pl.select(
        buyer=pl.struct(name=dice.labels("name"), address=address),
        prices=prices.list.head(pl.lit(pl.Series(1 + dice.below(5)))),
    )
