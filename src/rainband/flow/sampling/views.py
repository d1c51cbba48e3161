"""Formats samples as a call's answer and as the dashboard's panels."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from rainband.core.drpc import MAX_TEXT_BYTES
from rainband.flow.json_data import as_json_data
from rainband.flow.panels.summarizers import MAX_ROWS, TopRows, cells_of, series_name
from rainband.flow.results import Sample

EVERY_SECS = 2.0
ESTIMATE_TITLE = "Rows, estimated"
_MAX_ANSWER_ROWS = 100_000

Samples = Sequence[Sample[Any]]
RecordsOf = Callable[[Iterable[Any]], Iterator[Any]]
"""Turns the stored rows into the values to show."""


def answer(samples: Samples, records_of: RecordsOf = iter) -> dict[str, Any]:
    """Return a call's answer. Its lists are cut to fit, but `sampled` counts all the rows."""
    estimates = (
        {
            "group": as_json_data(sample.group),
            "sampled": len(sample.rows),
            "estimate": sample.estimate,
        }
        for sample in samples
        if sample.group is not None
    )
    groups = _fitting(estimates, MAX_TEXT_BYTES // 10)
    rows = islice((row for sample in samples for row in sample.rows), _MAX_ANSWER_ROWS)
    return {
        "estimate": estimate(samples)["value"],
        "sampled": sum(len(sample.rows) for sample in samples),
        **({"groups": groups} if groups else {}),
        "rows": _fitting(map(as_json_data, records_of(rows)), MAX_TEXT_BYTES * 8 // 10),
    }


def estimate(samples: Samples) -> dict[str, Any]:
    return {"value": sum(sample.estimate for sample in samples)}


def table(samples: Samples, records_of: RecordsOf = iter) -> dict[str, Any]:
    """Return a table panel. A long sample is thinned evenly, as its first rows are the oldest."""
    total = sum(len(sample.rows) for sample in samples)
    rows = ((sample.group, row) for sample in samples for row in sample.rows)
    chosen = list(islice(rows, 0, None, -(-total // MAX_ROWS) or 1))
    records = records_of(row for _, row in chosen)
    shown = [
        (None, ({} if group is None else {"group": series_name(group)}) | cells_of(record))
        for (group, _), record in zip(chosen, records, strict=True)
    ]
    return TopRows(MAX_ROWS, None, None).answer((total, shown))


def _fitting(values: Iterator[Any], room: int) -> list[Any]:
    fitting = []
    for value in values:
        if (room := room - len(json.dumps(value)) - len(", ")) < 0:
            break
        fitting.append(value)
    return fitting
