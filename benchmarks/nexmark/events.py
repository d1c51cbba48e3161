"""Generates an auction site's people, auctions and bids, in the proportions of Nexmark."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

FORMATS = ("parquet", "jsonl", "csv")
ROW_GROUP_ROWS = 100_000

Numbers = NDArray[np.int64]

# Events come in cycles: a person, then that cycle's auctions, then its bids.
_AUCTIONS, _BIDS = 3, 46
_CYCLE = 1 + _AUCTIONS + _BIDS
_EVENTS_PER_MILLI = 10
_FIRST_MILLI = 1_767_225_600_000
_MOST_DISORDER_MILLIS = 2_000
_ACTIVE_PEOPLE, _OPEN_AUCTIONS = 1_000, 100
_HOT_EVERY = 100

_STATES = ("OR", "ID", "CA", "WA", "NV", "UT")
_CITIES = ("Salem", "Eugene", "Nampa", "San Francisco", "Fresno", "Tacoma", "Reno", "Provo")
_CHANNELS = ("web", "phone", "partner", "advert")


class Dice:
    """Draws columns of one length."""

    def __init__(self, length: int, seed: int) -> None:
        self.length = length
        self._random = np.random.default_rng(seed)

    def below(self, limit: int) -> Numbers:
        return self._random.integers(limit, size=self.length)

    def fractions(self) -> NDArray[np.float64]:
        return self._random.random(self.length)

    def one_of(self, choices: tuple[str, ...]) -> pl.Series:
        return pl.Series(choices)[self.below(len(choices))]

    def labels(self, prefix: str, distinct: int = 1 << 62) -> pl.Series:
        return f"{prefix}-" + pl.Series(self.below(distinct)).cast(pl.String)

    def prices(self) -> Numbers:
        """Cents, from a dollar to a million dollars, with as many of each order of magnitude."""
        return np.rint(10 ** (2 + 6 * self.fractions())).astype(np.int64)

    def ids(self, latest: Numbers, active: int, hot_share: float) -> Numbers:
        """One of the last `active` ids, or else the hot one, which changes as new ids appear."""
        ids = (latest - self.below(active)).clip(0)
        is_hot = self.fractions() < hot_share
        ids[is_hot] = (latest - latest % _HOT_EVERY)[is_hot]
        return ids

    def disordered_times(self, positions: Numbers) -> pl.Series:
        return _times(positions - self.below(_MOST_DISORDER_MILLIS) * _EVENTS_PER_MILLI)


def write_events(folder: Path, count: int) -> None:
    """Write the tables `person`, `auction` and `bid`, each in every format."""
    cycles = max(count // _CYCLE, 1)
    for name, make in {"person": _people, "auction": _auctions, "bid": _bids}.items():
        table, path = make(cycles), folder / name
        table.write_parquet(path.with_suffix(".parquet"), row_group_size=ROW_GROUP_ROWS)
        table = table.with_columns(pl.col("at").dt.to_string("%FT%T%.3fZ"))
        table.write_ndjson(path.with_suffix(".jsonl"))
        table.write_csv(path.with_suffix(".csv"))


def _people(cycles: int) -> pl.DataFrame:
    ids, dice = np.arange(cycles), Dice(cycles, seed=1)
    return pl.DataFrame(
        {
            "id": ids,
            "name": dice.labels("name"),
            "city": dice.one_of(_CITIES),
            "state": dice.one_of(_STATES),
            "at": _times(ids * _CYCLE),
        }
    )


def _auctions(cycles: int) -> pl.DataFrame:
    dice = Dice(cycles * _AUCTIONS, seed=2)
    ids = np.arange(dice.length)
    cycle, place = np.divmod(ids, _AUCTIONS)
    return pl.DataFrame(
        {
            "id": ids,
            "item": dice.labels("item"),
            "reserve": dice.prices(),
            "seller": dice.ids(cycle, _ACTIVE_PEOPLE, hot_share=0.75),
            "category": 10 + dice.below(5),
            "at": _times(cycle * _CYCLE + 1 + place),
        }
    )


def _bids(cycles: int) -> pl.DataFrame:
    dice = Dice(cycles * _BIDS, seed=3)
    cycle, place = np.divmod(np.arange(dice.length), _BIDS)
    return pl.DataFrame(
        {
            "auction": dice.ids((cycle + 1) * _AUCTIONS - 1, _OPEN_AUCTIONS, hot_share=0.5),
            "bidder": dice.ids(cycle, _ACTIVE_PEOPLE, hot_share=0.75),
            "price": dice.prices(),
            "channel": dice.one_of(_CHANNELS),
            "note": dice.labels("note"),
            "at": dice.disordered_times(cycle * _CYCLE + 1 + _AUCTIONS + place),
        }
    )


def _times(positions: Numbers) -> pl.Series:
    """Return the times of the events at these positions in the whole stream."""
    return pl.Series(_FIRST_MILLI + positions // _EVENTS_PER_MILLI).cast(pl.Datetime("ms", "UTC"))
