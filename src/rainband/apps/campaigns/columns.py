"""Maps the roles (cookie, campaign, product, click and time) to an input's columns."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from rainband.core.errors import UsageError
from rainband.core.terminal import shortened
from rainband.formats.times import day_column

POSITIONAL = ("cookie", "campaign", "product", "click")
"""The columns of an input that has no header."""
DAY = "day"
"""The role of a separate date column, for inputs whose time column may hold only a time of day."""

# Only unambiguous names belong here. Matching ignores case and punctuation.
_USUAL_NAMES = {
    "cookie": {"cookie", "cookieid", "user", "userid", "uid", "visitor", "visitorid"},
    "campaign": {"campaign", "campaignid", "campaignname", "utmcampaign"},
    "product": {"product", "productid", "productname", "item", "itemid", "sku"},
    "click": {"click", "clicked", "clicks", "isclick", "isclicked", "wasclicked", "clickthru"},
    "time": {"time", "timestamp", "ts", "datetime", "date", "eventtime", "createdat"},
}


@dataclass(frozen=True)
class Columns:
    """Column names for the roles that are not found automatically.

    In JSON, a.b is the field b of the object a.
    """

    cookie: str | None = None
    campaign: str | None = None
    product: str | None = None
    click: str | None = None
    time: str | None = None
    is_timed: bool = False
    """Whether each impression must have a time."""
    day_first: bool | None = None
    """How to read 03/04/2024. By default it is inferred from the first dates in the file."""

    order_options: ClassVar[str] = "Columns(day_first=True) or Columns(day_first=False)"

    @property
    def roles(self) -> tuple[str, ...]:
        return (*POSITIONAL, "time") if self.is_timed else POSITIONAL

    def option_for(self, role: str) -> str:
        """Return the option that sets the role's column, for error messages."""
        return f"Columns({role}=...)"

    def is_day_first(self, where: str, date: str) -> bool:
        """Return how to read an ambiguous date, or raise `UsageError` if that is not known."""
        if self.day_first is None:
            raise UsageError(f"{where} has the ambiguous date {date!r}: pass {self.order_options}.")
        return self.day_first

    def count_known(self, names: Collection[str]) -> int:
        """Return how many roles have a matching column among the names."""
        return sum(bool(self._candidates(role, names)) for role in self.roles)

    def find(self, names: Collection[str], where: str) -> dict[str, str]:
        """Return the column of each role, and of `DAY` if there is one, or raise `UsageError`."""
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
                    f"choose a column with {self.option_for(role)}."
                )
            found[role] = candidates[0]
        if self.is_timed and (day := day_column(found["time"], names)):
            found[DAY] = day
        return found

    def _candidates(self, role: str, names: Iterable[str]) -> list[str]:
        chosen = getattr(self, role)
        if chosen is not None and chosen in names:
            return [chosen]
        # A column named exactly like the role takes precedence over its synonyms.
        choices = [{role}, _USUAL_NAMES[role]] if chosen is None else [{_normalize(chosen)}]
        matches = ([name for name in names if _normalize(name) in choice] for choice in choices)
        return next(filter(None, matches), [])


@lru_cache(maxsize=1024)
def _normalize(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
