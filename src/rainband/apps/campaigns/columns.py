"""Which of an input's columns hold the cookie, campaign, product, click and time."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar

from rainband.core.errors import UsageError
from rainband.core.terminal import shortened
from rainband.formats.times import day_column

POSITIONAL = ("cookie", "campaign", "product", "click")
"""The columns of an input that has no header."""
DAY = "day"
"""The role of a column of dates, where the time may be only that of the day."""

# Only names that can mean nothing else. Letter case and punctuation do not matter.
_USUAL_NAMES = {
    "cookie": {"cookie", "cookieid", "user", "userid", "uid", "visitor", "visitorid"},
    "campaign": {"campaign", "campaignid", "campaignname", "utmcampaign"},
    "product": {"product", "productid", "productname", "item", "itemid", "sku"},
    "click": {"click", "clicked", "clicks", "isclick", "isclicked", "wasclicked", "clickthru"},
    "time": {"time", "timestamp", "ts", "datetime", "date", "eventtime", "createdat"},
}


@dataclass(frozen=True)
class Columns:
    """The name of each that has no usual one. In JSON, a.b is the field b of the object a."""

    cookie: str | None = None
    campaign: str | None = None
    product: str | None = None
    click: str | None = None
    time: str | None = None
    is_timed: bool = False
    """Whether the time is needed."""
    day_first: bool | None = None
    """How to read 03/04/2024. By default the dates at the start of the file tell."""

    order_options: ClassVar[str] = "Columns(day_first=True) or Columns(day_first=False)"

    @property
    def roles(self) -> tuple[str, ...]:
        return (*POSITIONAL, "time") if self.is_timed else POSITIONAL

    def option_for(self, role: str) -> str:
        """How the user names that role's column."""
        return f"Columns({role}=...)"

    def is_day_first(self, where: str, date: str) -> bool:
        """For a date that could be read either way."""
        if self.day_first is None:
            raise UsageError(f"{where} has the date {date!r}: pass {self.order_options}.")
        return self.day_first

    def count_known(self, names: Collection[str]) -> int:
        return sum(bool(self._candidates(role, names)) for role in self.roles)

    def find(self, names: Collection[str], where: str) -> dict[str, str]:
        """The name of each role's column, and of any that has the `DAY`. Or a `UsageError`."""
        found = {}
        for role in self.roles:
            candidates, chosen = self._candidates(role, names), getattr(self, role)
            if len(candidates) > 1:
                raise UsageError(
                    f"{where} has both {candidates[0]!r} and {candidates[1]!r}: "
                    f"choose one with {self.option_for(role)}."
                )
            if not candidates:
                wanted = f"{role} column" if chosen is None else f"column {chosen!r}"
                raise UsageError(
                    f"{where} has no {wanted} among {shortened(str([*names]), 500)}: "
                    f"name one of those with {self.option_for(role)}."
                )
            found[role] = candidates[0]
        if self.is_timed and (day := day_column(found["time"], names)):
            found[DAY] = day
        return found

    def _candidates(self, role: str, names: Iterable[str]) -> list[str]:
        chosen = getattr(self, role)
        if chosen is not None and chosen in names:
            return [chosen]
        # A column that is named for the role wins over those with other usual names.
        choices = [{role}, _USUAL_NAMES[role]] if chosen is None else [{_normalize(chosen)}]
        matches = ([name for name in names if _normalize(name) in each] for each in choices)
        return next(filter(None, matches), [])


def _normalize(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
