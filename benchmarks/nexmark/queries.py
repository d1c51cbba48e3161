"""The queries in DuckDB's SQL, which define the right answers. A name in braces is a table."""

import re
from pathlib import Path


def window_start(secs: int) -> str:
    # Arithmetic is over twice as fast as `time_bucket` on times that have a zone.
    return f'to_timestamp(epoch_ms("at") // {secs * 1000} * {secs}) AS start'


# The comments give the number of the Nexmark query that each follows.
QUERIES = {
    # 1: each bid, in another currency.
    "convert": 'SELECT auction, bidder, price::DOUBLE * 0.908 AS price, "at" FROM {bid}',
    # 2: the bids for a few auctions.
    "select": "SELECT auction, price FROM {bid} WHERE auction % 123 = 0",
    # 3: who sells in one category, in three states.
    "sellers": """
        SELECT name, city, state, auction.id
        FROM {auction} AS auction JOIN {person} AS person ON seller = person.id
        WHERE category = 10 AND state IN ('CA', 'ID', 'OR')
    """,
    # 5: each auction's bids in the last 10 s, every 2 s.
    "hot": """
        SELECT auction, to_timestamp(epoch_ms("at") // 2000 * 2 - earlier) AS start,
            count(*) AS bids
        FROM {bid} CROSS JOIN range(0, 10, 2) AS shifts(earlier)
        GROUP BY auction, start
    """,
    # 7: each channel's highest bid in each 10 s.
    "highest": f"""
        SELECT channel, {window_start(10)}, max(price) AS price FROM {{bid}} GROUP BY channel, start
    """,
    # 11: each bidder's spells of bidding. A pause of 10 s or more ends one.
    "sessions": """
        WITH paused AS (
            SELECT bidder, "at", epoch_ms("at") - epoch_ms(lag("at") OVER by_time) AS pause
            FROM {bid} WINDOW by_time AS (PARTITION BY bidder ORDER BY "at")
        ), numbered AS (
            SELECT bidder, "at", sum(CASE WHEN pause >= 10000 THEN 1 ELSE 0 END) OVER by_time AS n
            FROM paused WINDOW by_time AS (PARTITION BY bidder ORDER BY "at")
        )
        SELECT bidder, min("at") AS start, count(*) AS bids FROM numbered GROUP BY bidder, n
    """,
    # 15: how many people bid through each channel in each minute.
    "bidders": f"""
        SELECT channel, {window_start(60)}, count(DISTINCT bidder) AS bidders
        FROM {{bid}} GROUP BY channel, start
    """,
    # 17: each auction's prices.
    "stats": """
        SELECT auction, count(*) AS bids, min(price) AS low, max(price) AS high, avg(price) AS mean
        FROM {bid} GROUP BY auction
    """,
    # 20: one category's bids with their items, if within a minute of the auction's opening.
    "enrich": """
        SELECT auction, price, item
        FROM {bid} AS bid JOIN {auction} AS opened ON auction = opened.id
        WHERE category = 10 AND epoch_ms(bid."at") - epoch_ms(opened."at") BETWEEN -60000 AND 60000
    """,
}


def copy_statement(query: str, folder: Path, file_format: str, output: Path) -> str:
    """Return SQL that runs a query on the folder's tables, and writes Parquet."""
    query = re.sub(r"{(\w+)}", lambda table: _quoted(folder / f"{table[1]}.{file_format}"), query)
    return f"COPY ({query}) TO {_quoted(output)} (FORMAT parquet)"


def _quoted(path: Path) -> str:
    return "'{}'".format(str(path).replace("'", "''"))
