"""Maps the roles (cookie, campaign, product, click and time) to an input's columns."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

from rainband.core.errors import UsageError
from rainband.core.terminal import shortened
from rainband.formats.columns import AmbiguousColumnsError, ColumnFinder, Role, Sample
from rainband.formats.time_columns import TimeColumns, find_time_columns, time_role

POSITIONAL = ("cookie", "campaign", "product", "click")
"""The columns of an input that has no header."""

# Only unambiguous names belong here.
_USUAL_NAMES = {
    "cookie": "cookie cookie_id user user_id uid visitor visitor_id",
    "campaign": "campaign campaign_id campaign_name utm_campaign",
    "product": "product product_id product_name item item_id sku",
    "click": "click clicked clicks is_click is_clicked was_clicked click_thru",
}
_ROLES = {role: Role(names, is_strict=True) for role, names in _USUAL_NAMES.items()} | {
    "time": time_role("time timestamp ts datetime date event_time created_at", is_strict=True)
}


class FoundColumns(NamedTuple):
    fields: tuple[str, ...]
    """The column of each role in `POSITIONAL`."""
    time: TimeColumns | None

    @property
    def names(self) -> list[str]:
        return [*self.fields, *(self.time.names if self.time else ())]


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
        return len(_finder(self).by_name(names))

    def find(
        self, names: Collection[str], where: str, sample: Sample | None = None
    ) -> FoundColumns:
        """Return the columns of the roles, or raise `UsageError`."""
        try:
            found = _finder(self).find(names, sample)
        except AmbiguousColumnsError as error:
            raise UsageError(
                f"{where} has {error.rivals}: choose one with {self.option_for(error.role)}."
            ) from None
        for role in self.roles:
            if role not in found or found[role][0] not in names:
                chosen = getattr(self, role)
                wanted = f"{role} column" if chosen is None else f"column {chosen!r}"
                raise UsageError(
                    f"{where} has no {wanted} among {shortened(str([*names]), 500)}: "
                    f"choose a column with {self.option_for(role)}."
                )
        fields = tuple(found[role][0] for role in POSITIONAL)
        if not self.is_timed:
            return FoundColumns(fields, None)
        is_chosen = self.time is not None
        time = find_time_columns(found["time"], names, sample or Sample(), is_chosen=is_chosen)
        return FoundColumns(fields, time)


@lru_cache(maxsize=64)
def _finder(columns: Columns) -> ColumnFinder:
    chosen = {role: name for role in columns.roles if (name := getattr(columns, role)) is not None}
    return ColumnFinder({role: _ROLES[role] for role in columns.roles}, chosen)
