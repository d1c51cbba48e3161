"""The plain functions that the Rainband and Bytewax programs share, so both do the same work."""

from typing import Any

Row = dict[str, Any]
Prices = tuple[int, float, float, int]
"""The count, lowest, highest and sum."""


def in_euros(bid: Row) -> Row:
    return {
        "auction": bid["auction"],
        "bidder": bid["bidder"],
        "price": bid["price"] * 0.908,
        "at": bid["at"],
    }


def is_selected(bid: Row) -> bool:
    return not bid["auction"] % 123


def is_in_category(auction: Row) -> bool:
    category: int = auction["category"]
    return category == 10


def is_local(person: Row) -> bool:
    return person["state"] in {"CA", "ID", "OR"}


def offer(bid: Row) -> Row:
    return {"auction": bid["auction"], "price": bid["price"]}


def sale(auction: Row, person: Row) -> Row:
    return {
        "name": person["name"],
        "city": person["city"],
        "state": person["state"],
        "id": auction["id"],
    }


def with_item(bid: Row, auction: Row) -> Row:
    return {"auction": bid["auction"], "price": bid["price"], "item": auction["item"]}


def higher(price: int, bid: Row) -> Any:
    return max(price, bid["price"])


def add_bidder(bidders: set[int], bid: Row) -> set[int]:
    bidders.add(bid["bidder"])
    return bidders


def no_prices() -> Prices:
    return 0, float("inf"), 0, 0


def add_price(prices: Prices, bid: Row) -> Prices:
    count, low, high, total = prices
    price = bid["price"]
    return count + 1, min(low, price), max(high, price), total + price


def merge_prices(one: Prices, other: Prices) -> Prices:
    return one[0] + other[0], min(one[1], other[1]), max(one[2], other[2]), one[3] + other[3]


def summary(auction: int, prices: Prices) -> Row:
    count, low, high, total = prices
    return {"auction": auction, "bids": count, "low": low, "high": high, "mean": total / count}
