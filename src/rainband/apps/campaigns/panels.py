"""Dashboard panels: a table of scores, and a chart of the largest campaigns' effectiveness."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from rainband.apps.campaigns.results import Score, WindowScore, figures
from rainband.flow import DataStream, Entry, Table, Windows
from rainband.flow.operators.windows import WindowTotal
from rainband.flow.panels.methods import show_with_open_windows
from rainband.flow.panels.summarizers import Points, TopRows
from rainband.flow.times import as_datetime

WindowCounts = dict[tuple[int, int, str], list[int]]
"""[clicks, impressions] by (window start, window end, campaign)."""

_TABLE, _CHART = "Campaigns", "Effectiveness"
_MAX_ROWS = 100


def show_totals(table: Table[str, dict[str, Any]]) -> None:
    def impressions(entry: Entry[str, dict[str, Any]]) -> Any:
        return entry.value["impressions"]

    table.show_table(
        _TABLE,
        by=impressions,
        columns=lambda entry: Score(entry.key, **entry.value),
        rows=_MAX_ROWS,
    )
    table.show_line(_CHART, lambda entry: entry.value["effectiveness"], by=impressions)


def show_windows(
    scores: DataStream[WindowScore],
    windows: Windows[Any, Any],
    count_open: Callable[[Iterable[WindowTotal]], WindowCounts],
) -> None:
    """Show closed and open windows.

    An open window may be spread over all tasks, so each task reports partial counts with
    `count_open`, and the panel adds them up.
    """
    digests = {
        _TABLE: TopRows(_MAX_ROWS, attrgetter("start", "impressions"), _without_end),
        _CHART: Points(
            y_of=attrgetter("effectiveness"),
            x_of=attrgetter("start"),
            series_of=attrgetter("campaign"),
            title=_CHART,
            weight_of=attrgetter("impressions"),
        ),
    }
    for title, digest in digests.items():
        show_with_open_windows(title, digest, scores, windows, count_open, _scores_of)


def _scores_of(task_counts: list[WindowCounts]) -> Iterator[WindowScore]:
    parts = defaultdict(list)
    for counts in task_counts:
        for key, pair in counts.items():
            parts[key].append(pair)
    for (start, end, campaign), pairs in parts.items():
        totals = figures(*map(sum, zip(*pairs, strict=True)))
        yield WindowScore(as_datetime(start), as_datetime(end), campaign, **totals)


def _without_end(score: WindowScore) -> dict[str, Any]:
    return {name: value for name, value in score._asdict().items() if name != "end"}
