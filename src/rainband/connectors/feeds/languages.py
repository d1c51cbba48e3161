"""Filters posts by their declared languages."""

import re
from collections.abc import Iterable
from functools import lru_cache

from rainband.core.errors import UsageError

_UNDECLARED = {"", "und"}


class LanguageFilter:
    """The filter is falsy if it accepts every language."""

    def __init__(self, tags: Iterable[str] = ()) -> None:
        tags = [tags] if isinstance(tags, str) else list(tags)
        for tag in tags:
            if not re.fullmatch(r"[a-zA-Z]{2,3}([-_]\w+)*", tag):
                raise UsageError(f"Give each language as a code such as en or pt-BR, not {tag!r}.")
        self._wanted = set(map(_primary_subtag, tags))

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def accepts(self, declared: Iterable[str | None]) -> bool:
        """A post that declares no language passes, or whole feeds would be dropped silently."""
        languages = {_primary_subtag(tag) for tag in declared if tag} - _UNDECLARED
        return not (self._wanted and languages and self._wanted.isdisjoint(languages))


@lru_cache(maxsize=512)
def _primary_subtag(tag: str) -> str:
    return tag.strip().replace("_", "-").partition("-")[0].lower()
