"""Stories and alerts as rows: nested for JSON, and flat for tables."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from rainband.apps.stories.results import Alert, Story
from rainband.connectors.posts.post import Post

if TYPE_CHECKING:
    import polars as pl

_POST = {"id": str, "time": datetime, "author": str, "text": str, "link": str}
_POSTS = {
    f"{role}_{name}": kind
    for role in ("first_post", "typical_post")
    for name, kind in _POST.items()
}
_ALERT = {
    "story": str,
    "raised_by": str,
    "time": datetime,
    "age_secs": float,
    "size": int,
    "authors": int,
    "key_words": str,
    **_POSTS,
    "event": str,
    "strength": float,
    "is_update": bool,
}
_STORY = {
    "period": date,
    "rank": int,
    "score": float,
    "kind": str,
    "key_words": str,
    "reason": str,
    "size": int,
    "authors": int,
    "growth": int,
    "peak_time": datetime,
    "alert_time": datetime,
    "latest_time": datetime,
    **_POSTS,
    "event": str,
    "story": str,
}
FlatAlert = msgspec.defstruct("FlatAlert", list(_ALERT.items()), module=__name__)
FlatStory = msgspec.defstruct("FlatStory", list(_STORY.items()), module=__name__)


def is_json(name: str) -> bool:
    return name == "-" or name.lower().endswith((".jsonl", ".ndjson"))


def alert_row(alert: Alert) -> dict[str, Any]:
    age_secs = None if alert.age is None else alert.age.total_seconds()
    return _row(alert, _ALERT, {"age_secs": age_secs})


def story_row(story: Story) -> dict[str, Any]:
    score = float(f"{story.score:.6g}")
    return _row(story, _STORY, {"event": story.id, "score": score, "growth": int(story.growth)})


def flat_alert(alert: Alert) -> msgspec.Struct:
    return FlatAlert(**_flattened(alert_row(alert)))


def flat_story(story: Story) -> msgspec.Struct:
    return FlatStory(**_flattened(story_row(story)))


def alerts_frame(alerts: Iterable[Alert]) -> "pl.DataFrame":
    """A row for each alert, with the columns of `--alerts FILE.parquet`."""
    return _frame(map(alert_row, alerts), _ALERT)


def stories_frame(stories: Iterable[Story]) -> "pl.DataFrame":
    """A row for each story, with the columns of `--stories FILE.parquet`."""
    return _frame(map(story_row, stories), _STORY)


def _row(result: Alert | Story, columns: Iterable[str], derived: dict[str, Any]) -> dict[str, Any]:
    names = dict.fromkeys(name.rpartition("_")[0] if name in _POSTS else name for name in columns)
    row = {name: derived[name] if name in derived else getattr(result, name) for name in names}
    return {name: _post_row(v) if isinstance(v, Post) else v for name, v in row.items()}


def _post_row(post: Post) -> dict[str, Any]:
    return {name: getattr(post, name) for name in _POST}


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = row | {"key_words": ", ".join(row["key_words"])}
    for role in ("first_post", "typical_post"):
        flat |= {f"{role}_{name}": value for name, value in flat.pop(role).items()}
    return flat


def _frame(rows: Iterable[dict[str, Any]], columns: dict[str, Any]) -> "pl.DataFrame":
    import polars as pl  # Slow to import, and most runs never need it.

    instant = pl.Datetime("us", "UTC")
    schema = {name: instant if kind is datetime else kind for name, kind in columns.items()}
    return pl.DataFrame(list(map(_flattened, rows)), schema)
