"""Filters for which stories and alerts are shown. They never affect detection."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal, get_args

from rainband.apps.stories.results import Kind
from rainband.core.errors import UsageError

Period = Literal["day", "week"]
KindChoice = Literal["news", "calendar", "chatter", "automated", "all"]

SHORT_STREAM_POSTS = 1000
"""A shorter stream has too little history for news to stand out."""


@dataclass(frozen=True)
class Selection:
    """See `StoryDetector.top` for the fields. No `kind` means news, or all in a short stream."""

    kind: KindChoice | None = None
    since: datetime | None = None
    until: datetime | None = None
    per: Period | None = None
    watch: Sequence[str] = ()
    mute: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, choices in {"kind": KindChoice, "per": Period}.items():
            if (value := getattr(self, name)) not in (None, *get_args(choices)):
                raise UsageError(f"Give {name} as one of {list(get_args(choices))}, not {value!r}.")
        if not all(isinstance(time, datetime | None) for time in (self.since, self.until)):
            raise UsageError("Give since and until as datetimes.")
        if self.span_secs[0] >= self.span_secs[1]:
            raise UsageError("No story can begin in that span: make since earlier than until.")
        if isinstance(self.watch, str) or isinstance(self.mute, str):
            raise UsageError('Give watch and mute as lists, such as ["flood", "@mayor"].')

    @property
    def span_secs(self) -> tuple[float, float]:
        """`since` and `until` in Unix seconds. A time without a zone is read as UTC."""
        since, until = (
            time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else float(default)
            for time, default in ((self.since, "-inf"), (self.until, "inf"))
        )
        return since, until

    @property
    def needs_times(self) -> bool:
        return bool(self.since or self.until or self.per)

    @property
    def is_narrow(self) -> bool:
        return bool(self.since or self.until or self.watch or self.mute)

    def describe(self) -> str:
        """Describe the time span and the watch and mute lists, in words to follow "stories"."""
        parts = [
            self.since and f"from {self.since:%Y-%m-%d %H:%M %Z}".strip(),
            self.until and f"before {self.until:%Y-%m-%d %H:%M %Z}".strip(),
            self.watch and f"about {' or '.join(self.watch)}",
            self.mute and f"not about {' or '.join(self.mute)}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))

    def spans(self, secs: float) -> bool:
        """Return whether a time is in the span. NaN is in it only if the span is unbounded."""
        since, until = self.span_secs
        return not (self.since or self.until) or since <= secs < until

    def kinds_in(self, stream_posts: int) -> tuple[Kind, ...]:
        kind = self.kind or ("all" if stream_posts < SHORT_STREAM_POSTS else "news")
        return get_args(Kind) if kind == "all" else (kind,)

    def period_of(self, secs: float) -> date | None:
        """Return the first day of a time's period, in UTC. Weeks begin on Monday."""
        if not self.per:
            return None
        day = datetime.fromtimestamp(secs, UTC).date()
        return day - timedelta(days=day.weekday()) if self.per == "week" else day
