"""The auction queries with Bytewax, on JSON lines, with recovery off.

QUERY=hot INPUT=FOLDER OUTPUT=hot.jsonl python -m benchmarks.nexmark.with_bytewax
"""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from operator import add, ior
from pathlib import Path
from typing import Any

import msgspec
from bytewax import operators
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators import windowing
from bytewax.run import cli_main

from benchmarks.nexmark import functions
from benchmarks.nexmark.functions import Row

BATCH_LINES = 1_000
"""Bytewax's default. Batches of 10,000 and 50,000 lines were no faster on the whole."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)

Sides = tuple[list[Row], list[Row]]

flow = Dataflow("auctions")


def event_time(row: Row) -> datetime:
    return datetime.fromisoformat(row["at"])


# The system clock is frozen, or else a slow moment would make bids late. That also saves timers.
CLOCK = windowing.EventClock(event_time, 4 * SECOND, lambda: EPOCH, lambda _: None)


def read(table: str) -> Any:
    source = FileSource(f"{os.environ['INPUT']}/{table}.jsonl", batch_size=BATCH_LINES)
    lines = operators.input(f"read_{table}", flow, source)
    decode = msgspec.json.Decoder().decode
    return operators.flat_map_batch(f"decode_{table}", lines, lambda batch: map(decode, batch))


def bids_by(column: str) -> Any:
    return operators.map("key", read("bid"), lambda bid: (str(bid[column]), bid))


def fold_windows(column: str, secs: int, every: int, *fold: Callable[..., Any]) -> Any:
    """Return a stream of each window's key, start and total."""
    step = every * SECOND
    windower = windowing.SlidingWindower(secs * SECOND, step, EPOCH)
    totals = windowing.fold_window("fold", bids_by(column), CLOCK, windower, *fold, ordered=False)
    return operators.map(
        "start", totals.down, lambda item: (item[0], EPOCH + item[1][0] * step, item[1][1])
    )


def join(left: Any, left_on: str, right: Any, right_on: str) -> Any:
    """Return every pair with equal keys. Bytewax's own joins emit a pair again with each new row.

    Rows are held for ever, which costs memory but saves the work of expiring them.
    """

    def match(sides: Sides | None, item: tuple[bool, Row]) -> tuple[Sides, list[tuple[Row, Row]]]:
        lefts, rights = sides = sides or ([], [])
        is_left, row = item
        if is_left:
            lefts.append(row)
            return sides, [(row, other) for other in rights]
        rights.append(row)
        return sides, [(other, row) for other in lefts]

    left = operators.map("left", left, lambda row: (str(row[left_on]), (True, row)))
    right = operators.map("right", right, lambda row: (str(row[right_on]), (False, row)))
    return operators.stateful_flat_map("join", operators.merge("both", left, right), match)


def convert() -> Any:
    return operators.map("convert", read("bid"), functions.in_euros)


def select() -> Any:
    bids = operators.filter("select", read("bid"), functions.is_selected)
    return operators.map("row", bids, functions.offer)


def sellers() -> Any:
    auctions = operators.filter("category", read("auction"), functions.is_in_category)
    people = operators.filter("local", read("person"), functions.is_local)
    pairs = join(auctions, "seller", people, "id")
    return operators.map("row", pairs, lambda item: functions.sale(*item[1]))


def hot() -> Any:
    counts = fold_windows("auction", 10, 2, int, lambda count, _: count + 1, add)
    return operators.map(
        "row", counts, lambda row: {"auction": int(row[0]), "start": row[1], "bids": row[2]}
    )


def highest() -> Any:
    prices = fold_windows("channel", 10, 10, int, functions.higher, max)
    return operators.map(
        "row", prices, lambda row: {"channel": row[0], "start": row[1], "price": row[2]}
    )


def sessions() -> Any:
    # Bytewax lets a session go on after a pause of exactly the gap.
    windower = windowing.SessionWindower(10 * SECOND - timedelta.resolution)
    totals = windowing.fold_window(
        "fold",
        bids_by("bidder"),
        CLOCK,
        windower,
        # These times sort as text. Keeping the first is cheaper than a join with the stream `meta`.
        lambda: ("9999", 0),
        lambda total, bid: (min(total[0], bid["at"]), total[1] + 1),
        lambda total, other: (min(total[0], other[0]), total[1] + other[1]),
        ordered=False,
    )

    def row(item: tuple[str, tuple[int, tuple[str, int]]]) -> Row:
        bidder, (_, (start, bids)) = item
        return {"bidder": int(bidder), "start": start, "bids": bids}

    return operators.map("row", totals.down, row)


def bidders() -> Any:
    people = fold_windows("channel", 60, 60, set, functions.add_bidder, ior)
    return operators.map(
        "row", people, lambda row: {"channel": row[0], "start": row[1], "bidders": len(row[2])}
    )


def stats() -> Any:
    bids = bids_by("auction")
    prices = operators.fold_final("fold", bids, functions.no_prices, functions.add_price)
    return operators.map("row", prices, lambda item: functions.summary(int(item[0]), item[1]))


def enrich() -> Any:
    def row(item: tuple[str, tuple[Row, Row]]) -> Row | None:
        bid, auction = item[1]
        is_near = abs(event_time(bid) - event_time(auction)) <= 60 * SECOND
        return functions.with_item(bid, auction) if is_near else None

    auctions = operators.filter("category", read("auction"), functions.is_in_category)
    return operators.filter_map("row", join(read("bid"), "auction", auctions, "id"), row)


if __name__ == "__main__":
    encode = msgspec.json.Encoder().encode_lines
    # Bytewax's `FileSink` would wait for the disk after every batch.
    with Path(os.environ["OUTPUT"]).open("wb") as file:
        rows = globals()[os.environ["QUERY"]]()
        sizes = operators.flat_map_batch("write", rows, lambda batch: [file.write(encode(batch))])
        operators.inspect("end", sizes, lambda *_: None)
        cli_main(flow)
