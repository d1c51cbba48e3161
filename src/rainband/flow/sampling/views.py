"""Samples as a call's answer and as the dashboard's panels."""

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
"""Turns the rows, as they are kept, into values to show."""


def answer(samples: Samples, records_of: RecordsOf = iter) -> dict[str, Any]:
    """The lists end where an answer has no more room. `sampled` counts all the rows."""
    estimates = (
        {"group": as_json_data(each.group), "sampled": len(each.rows), "estimate": each.estimate}
        for each in samples
        if each.group is not None
    )
    groups = _fitting(estimates, MAX_TEXT_BYTES // 10)
    rows = islice((row for each in samples for row in each.rows), _MAX_ANSWER_ROWS)
    return {
        "estimate": estimate(samples)["value"],
        "sampled": sum(len(each.rows) for each in samples),
        **({"groups": groups} if groups else {}),
        "rows": _fitting(map(as_json_data, records_of(rows)), MAX_TEXT_BYTES * 8 // 10),
    }


def estimate(samples: Samples) -> dict[str, Any]:
    return {"value": sum(each.estimate for each in samples)}


def table(samples: Samples, records_of: RecordsOf = iter) -> dict[str, Any]:
    """A long sample is thinned evenly, since its first rows would be the stream's oldest."""
    total = sum(len(each.rows) for each in samples)
    rows = ((each.group, row) for each in samples for row in each.rows)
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
