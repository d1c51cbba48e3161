"""An index of each key's items in order of time, which stays quick however many one key has."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, KeysView
from itertools import chain
from operator import itemgetter
from typing import Any

Item = tuple[Any, ...]
"""A key, a time, and perhaps more."""

key_of, time_of = itemgetter(0), itemgetter(1)
_PAGE_ITEMS = 512


class _Pages(list[list[Item]]):
    """A long list in pieces, none of them empty, so that an insertion shifts only one piece."""

    bounds: list[int]
    """A time between each page and the next."""


class SortedGroups:
    """Items of one key and time stay in the order in which they were added."""

    def __init__(self) -> None:
        # Most keys have one item. A list for each would burden memory and the garbage collector.
        self._groups: dict[Any, Item | list[Item] | _Pages] = {}

    def keys(self) -> KeysView[Any]:
        return self._groups.keys()

    def add(self, items: Iterable[Item]) -> None:
        groups: dict[Any, Any] = self._groups
        for item in items:
            page = group = groups.setdefault(item[0], item)
            if group is item:
                continue
            if type(group) is tuple:
                page = groups[item[0]] = [group]
            elif type(group) is _Pages:
                page = group[number := bisect_right(group.bounds, item[1])]
            insort(page, item, key=time_of)
            if len(page) > _PAGE_ITEMS:
                if page is group:
                    group = groups[item[0]] = _Pages([page])
                    group.bounds, number = [], 0
                group.insert(number + 1, page[_PAGE_ITEMS // 2 :])
                group.bounds.insert(number, group[number + 1][0][1])
                del page[_PAGE_ITEMS // 2 :]

    def of(self, key: Any) -> list[Item]:
        return list(chain.from_iterable(self._pages(key)))

    def between(self, key: Any, earliest: int, latest: int) -> list[Item]:
        """Return the key's items from one time to another, inclusive."""
        if type(group := self._groups.get(key)) is tuple:
            return [group] if earliest <= group[1] <= latest else []
        pages, found = self._pages(key), []
        for page in pages[_page_at(pages, earliest - 1) : _page_at(pages, latest) + 1]:
            begin = bisect_left(page, earliest, key=time_of)
            found += page[begin : bisect_right(page, latest, begin, key=time_of)]
        return found

    def around(self, key: Any, time: int) -> tuple[Item | None, Item | None]:
        """Return the key's last item up to this time, and its first item after this time."""
        if not (pages := self._pages(key)):
            return None, None
        page = pages[number := _page_at(pages, time)]
        at = bisect_right(page, time, key=time_of)
        before = page[at - 1] if at else pages[number - 1][-1] if number else None
        if at < len(page):
            return before, page[at]
        return before, pages[number + 1][0] if number + 1 < len(pages) else None

    def remove(self, item: Item) -> None:
        """Remove an item that is the only one of its key and time."""
        pages = self._pages(item[0])
        page = pages[number := _page_at(pages, item[1])]
        del page[bisect_left(page, item[1], key=time_of)]
        if not page:
            self._remove_pages(item[0], pages, number, number + 1)

    def remove_earliest(self, items: Iterable[Item]) -> None:
        """Remove items that are the earliest of their keys."""
        for key, count in Counter(map(key_of, items)).items():
            pages, whole = self._pages(key), 0
            while whole < len(pages) and len(pages[whole]) <= count:
                count, whole = count - len(pages[whole]), whole + 1
            if count:
                del pages[whole][:count]
            if whole:
                self._remove_pages(key, pages, 0, whole)

    def _remove_pages(self, key: Any, pages: list[list[Item]], begin: int, end: int) -> None:
        if end - begin == len(pages):
            del self._groups[key]
        elif isinstance(pages, _Pages):
            shift = end == len(pages)  # The last page has no bound after it.
            del pages[begin:end], pages.bounds[begin - shift : end - shift]

    def _pages(self, key: Any) -> list[list[Item]]:
        group: Any = self._groups.get(key)
        if type(group) is tuple:
            return [[group]]
        return [group] if type(group) is list else group or []


def _page_at(pages: list[list[Item]], time: int) -> int:
    """Return the number of the page to which an item of this time would be added."""
    return bisect_right(pages.bounds, time) if type(pages) is _Pages else 0
