"""Word count as one batch query, which is the bound for a stream processor."""

import json
import sys

import polars as pl


def main(path: str) -> None:
    words = pl.scan_lines(path).select(word=pl.col("line").str.split(" ")).explode("word")
    print(json.dumps(dict(words.group_by("word").len().collect().iter_rows())))


if __name__ == "__main__":
    main(sys.argv[1])
