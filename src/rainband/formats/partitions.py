"""Hive partitions: a folder named `key=value` adds a column to the Parquet files below it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any
from urllib.parse import unquote

_FOLDER = re.compile(r"(?:^|(?<=[/\\]))([^/\\=]+)=([^/\\]*)(?=[/\\])")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_BOOLEANS = {"true": True, "false": False}


def partition_values(path: str) -> dict[str, str | None]:
    """Return the text of each partition column of a file.

    >>> partition_values("sales/year=2024/town=K%C3%B6ln/part-0.parquet")
    {'year': '2024', 'town': 'Köln'}
    """
    # A name that is not UTF-8 has lone surrogates, which no column can hold.
    folders = _FOLDER.findall(path.encode(errors="replace").decode())
    return {
        unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in folders
    }


class PartitionColumns:
    """Gives the partition columns of a set of files one type each.

    A column holds integers, dates or booleans if all its values spell those, and otherwise text.

    Args:
        list_paths: Returns the files. It is called once, if any file has a partition.
        as_text: The columns that stay text, to be parsed later.
    """

    def __init__(self, list_paths: Callable[[], Iterable[str]], as_text: Collection[str]) -> None:
        self._list_paths, self._as_text = list_paths, as_text

    def of(self, path: str) -> dict[str, Any]:
        return {
            key: _parse(text) if text is not None and key in self._typed_keys else text
            for key, text in partition_values(path).items()
        }

    @cached_property
    def _typed_keys(self) -> set[str]:
        types = defaultdict(set)
        for path in self._list_paths():
            for key, text in partition_values(path).items():
                if text is not None:
                    types[key].add(type(_parse(text)))
        return {key for key in types if len(types[key]) == 1 and key not in self._as_text}


def _parse(text: str) -> Any:
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    return int(text) if _INTEGER.fullmatch(text) else _BOOLEANS.get(text, text)
