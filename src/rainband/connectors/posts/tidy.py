"""Fast ways through large files of JSON lines whose records are flat and alike."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec

from rainband.connectors.files.json_records import JsonLines
from rainband.connectors.files.sources import DamagedInputError, Source
from rainband.connectors.files.times import are_usable
from rainband.connectors.posts.columns import find_columns
from rainband.connectors.posts.formats import ReadOptions, read_records
from rainband.connectors.posts.markup import unescaped
from rainband.connectors.posts.ordering import is_in_order
from rainband.connectors.posts.post import Post
from rainband.connectors.posts.services import recognise

_TYPES: dict[str, Any] = {"id": str | int, "text": str, "time": datetime, "author": str}


class TidyLines:
    """Reads lines that are like a model record. Its methods give None for any that are not."""

    def __init__(self, model: object, chosen: Mapping[str, str]) -> None:
        self._whole = self._keys = None
        names = list(model) if isinstance(model, dict) else []
        paths = find_columns(names, chosen)
        roles = {path[0]: role for role, path in paths.items() if len(path) == 1 and role in _TYPES}
        is_flat = len(roles) == len(paths) and all(re.fullmatch(r"[\w .-]+", n) for n in names)
        if is_flat and {"id", "text", "time"} <= paths.keys() and not recognise(names):
            self._whole = _decoder(names, roles)
            self._keys = _decoder(
                names, {n: role for n, role in roles.items() if role in ("id", "time")}
            )

    def posts(self, lines: JsonLines, feed: str) -> list[Post] | None:
        """Just what reading record by record would give."""
        if not (records := _decode(self._whole, lines)):
            return None
        ids = list(map(str, map(attrgetter("id"), records)))
        times = list(map(attrgetter("time"), records))
        authors = list(map(attrgetter("author"), records)) if hasattr(records[0], "author") else []
        names = ids + authors
        are_clean = all(names) and list(map(str.strip, names)) == names and "+" not in "".join(ids)
        if not (are_clean and are_usable(times)):
            return None
        texts = [unescaped(each.text) if "&" in each.text else each.text for each in records]
        return list(map(Post, ids, texts, times, authors or repeat(None), repeat(feed)))

    def keys(self, lines: JsonLines) -> list[Any] | None:
        """Each record's `id` and `time`."""
        return _decode(self._keys, lines)


def count_if_in_order(sources: Sequence[Source], options: ReadOptions) -> int | None:
    """The number of records, if a quick look shows that the files need no sorting."""
    total, last = 0, list[Any]()
    for source in sources:
        tidy = None
        with suppress(DamagedInputError):  # Reading it in earnest reports that.
            for _, lines in read_records(source, options):
                if not isinstance(lines, JsonLines):
                    return None
                tidy = tidy or TidyLines(next(lines.values(), (0, None))[1], options.columns)
                if not (keys := tidy.keys(lines)) or not is_in_order(last + keys):
                    return None
                total, last = total + len(keys), keys[-1:]
    return total


def _decoder(names: Sequence[str], roles: Mapping[str, str]) -> msgspec.json.Decoder[Any]:
    fields = {roles.get(name, f"_{place}"): name for place, name in enumerate(names)}
    types = [(field, _TYPES.get(field, msgspec.Raw)) for field in fields]
    record = msgspec.defstruct("Record", types, rename=fields, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(record)


def _decode(decoder: msgspec.json.Decoder[Any] | None, lines: JsonLines) -> list[Any] | None:
    try:
        return decoder.decode_lines(lines.content) if decoder else None
    except (ValueError, RecursionError):
        return None
