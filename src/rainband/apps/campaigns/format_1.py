"""Converts the state of format 1, in which row steps kept the counts, to that of column steps.

The old steps were named as below. A click is the bytes that `scoring` counts.

| Step | What it kept |
|---|---|
| `totals` | (clicks, impressions) by campaign |
| `clicks` | A model, with each campaign's clicks |
| `impressions-by-click` | Impressions by ((campaign, click or None), window start) |
| `sketches` | (sketch, impressions) by campaign, or by (campaign, window start) |

The watermark and the panels' state are unchanged.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import polars as pl

from rainband.flow.columns.state import DUE, KEY, FrameState
from rainband.flow.migration import Conversion, SavedState, StepSettings
from rainband.flow.runtime.changelog import StateChangelog
from rainband.flow.runtime.checkpoints import SNAPSHOT_SUFFIX, live_entries, read_all
from rainband.flow.runtime.operator_logs import OperatorLog
from rainband.flow.stream_base import BaseStream
from rainband.flow.times import SECOND
from rainband.state import plain

_BY_CLICK = "impressions-by-click"
_BETWEEN_CLICKS = b"\xfe"
_WINDOW_SETTINGS = ("size", "every", "event time")

# The columns of format 2.
_CAMPAIGN, _LAST_END, _CLICK = f"{KEY}campaign", "rainband.last end", "rainband.value"
_CLICKS, _IMPRESSIONS = "rainband.clicks.0", "rainband.impressions.0"
_TYPES = {_CAMPAIGN: pl.String, _CLICK: pl.Binary, _LAST_END: pl.Int64, _IMPRESSIONS: pl.Int64}


def migrate_to(totals: BaseStream, step: str) -> None:
    """Let the aggregate of this name take over the state of the steps that it replaces."""
    totals._graph.migrations.append(partial(_convert, step))


def _convert(step: str, saved: SavedState) -> Conversion | None:
    old_step = _BY_CLICK if step == "scores" else step
    old = saved.steps.get(old_step)
    if old is None or old["kind"] not in ("aggregate", "sum"):
        return None
    name = f"{old_step}/values"
    values = StateChangelog(saved.store, name, 0, 1, saved.batch + 1).state.values
    steps: dict[str, StepSettings | None] = {old_step: None, step: _settings(step, old)}
    removed = [f"state/{name}/"]
    if step == "totals":
        parts = {"totals": _exact_totals(values), "distinct-0": _seen_clicks(saved)}
        steps["clicks"] = None
        removed.append("state/clicks/")
    elif "size" in old:
        size = round(old["size"] * SECOND)
        panes = (_exact_panes if step == "scores" else _sketch_panes)(values, size)
        parts = {"panes": panes.with_columns(pl.col(_LAST_END).alias(DUE))}
    else:
        parts = {"totals": _sketch_totals(values.items())}
    return Conversion(steps, _as_entries(saved, step, parts), removed)


def _settings(step: str, old: StepSettings) -> StepSettings:
    """The window's settings carry over, so that a flow with another size is still refused."""
    clicks = "ApproxCountDistinct" if step == "sketches" else "CountDistinct"
    aggregates = {"clicks": clicks, "impressions": "CountRows"}
    window = {name: old[name] for name in _WINDOW_SETTINGS if name in old}
    return {"kind": "agg", "aggregates": aggregates, "keys": ["campaign"], **window}


def _exact_totals(values: Mapping[str, tuple[int, int]]) -> pl.DataFrame:
    rows = [(campaign, *counts) for campaign, counts in values.items()]
    return _frame(rows, _CAMPAIGN, _CLICKS, _IMPRESSIONS, clicks=pl.Int64)


def _seen_clicks(saved: SavedState) -> pl.DataFrame:
    """The model's snapshot, and each digest since, has the joined clicks of some campaigns."""
    names = live_entries(saved.store.names("state/clicks/model/"), saved.batch)
    # A snapshot is cut into pieces, and comes before the digests.
    names.sort(key=lambda name: not name.endswith(SNAPSHOT_SUFFIX))
    rows = [
        (campaign, click)
        for by_campaign in plain.load_each(b"".join(read_all(saved.store, names)))
        for campaign, joined in by_campaign.items()
        for click in joined.split(_BETWEEN_CLICKS)
    ]
    return _frame(rows, _CAMPAIGN, _CLICK).unique()


def _exact_panes(values: Mapping[Any, int], size: int) -> pl.DataFrame:
    rows = [(*key, start + size, count) for (key, start), count in values.items()]
    by_click = _frame(rows, _CAMPAIGN, _CLICK, _LAST_END, _IMPRESSIONS)
    clicks = pl.col(_CLICK).drop_nulls().alias(_CLICKS)
    return by_click.group_by(_CAMPAIGN, _LAST_END).agg(clicks, pl.col(_IMPRESSIONS).sum())


def _sketch_totals(totals: Iterable[tuple[str, tuple[Any, int]]]) -> pl.DataFrame:
    from rainband.flow.columns.sketch import as_bytes  # NumPy is slow to import.

    rows = [(campaign, as_bytes(sketch), count) for campaign, (sketch, count) in totals]
    return _frame(rows, _CAMPAIGN, _CLICKS, _IMPRESSIONS)


def _sketch_panes(values: Mapping[Any, tuple[Any, int]], size: int) -> pl.DataFrame:
    totals = _sketch_totals((campaign, total) for (campaign, _), total in values.items())
    ends = pl.Series(_LAST_END, [start + size for _, start in values], pl.Int64)
    return totals.insert_column(1, ends)


def _frame(rows: list[Any], *names: str, clicks: Any = pl.Binary) -> pl.DataFrame:
    return pl.DataFrame(rows, {name: _TYPES.get(name, clicks) for name in names}, orient="row")


def _as_entries(
    saved: SavedState, step: str, parts: Mapping[str, pl.DataFrame]
) -> dict[str, bytes]:
    """Return the log of a single task. A run with more tasks divides it, as after a rescale."""
    entries: dict[str, bytes] = {}
    for part, df in parts.items():
        state = FrameState()
        log = OperatorLog(saved.store, f"{step}/{part}", state, task=0, tasks=1, first=0)
        state.add(df)
        entries.update(log.save(saved.batch))
    return entries
