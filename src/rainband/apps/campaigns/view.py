"""Prints scores for people."""

import sys
from datetime import datetime
from typing import Any

from rainband.apps.campaigns.results import Score, WindowScore
from rainband.connectors import Parcel, Sink
from rainband.connectors.files.sources import natural_order
from rainband.core.errors import OutputClosedError
from rainband.core.printing import discard_output, show_table


class ScoreTable(Sink[Score | WindowScore]):
    """For a live flow, it prints a table at each checkpoint, of the scores that have changed."""

    is_local = True

    def __init__(self, *, is_live: bool) -> None:
        self.is_immediate = not is_live

    def prepare(self, row: Score | WindowScore) -> dict[str, Any]:
        return {name: value for name, value in row._asdict().items() if name != "end"}

    def write(self, parcel: Parcel) -> None:
        latest = {(row.get("start"), _rank(row["campaign"])): row for row in parcel.rows}
        try:
            if parcel.first:
                print()
            rows = (map(_cell, latest[key].values()) for key in sorted(latest))
            show_table(list(parcel.rows[0]), map(list, rows))
            sys.stdout.flush()
        except BrokenPipeError:
            if not self.is_immediate:
                raise OutputClosedError from None
            discard_output()  # All the work is done, and a file may still be waiting for its rows.


def _rank(campaign: str) -> tuple[str, str]:
    return natural_order(campaign), campaign


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(" ").replace("+00:00", " UTC")
    if isinstance(value, str):
        return " ".join(value.split())
    return f"{value:.6f}" if isinstance(value, float) else value
