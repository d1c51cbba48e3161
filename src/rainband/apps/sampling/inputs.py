"""Finds the inputs, and gives each the number that names it in its rows' hashes.

New inputs are numbered in the order of their full addresses. So the sample depends on neither the
working folder nor the order of the arguments, and no two inputs share hashes.
"""

import glob
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple
from zlib import crc32

from rainband.apps.sampling.memory import SharedMemory
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.finding import Finder, is_pipe
from rainband.connectors.files.sources import expand, explaining_reads, natural_order
from rainband.core.errors import UsageError
from rainband.core.places import Location, at, locate

KAFKA = "kafka://"
_NUMBERS = "inputs"
_HEAD_BYTES = 1024

Kind = Literal["file", "pattern", "pipe", "topic", "feeds"]


class Input(NamedTuple):
    kind: Kind
    names: list[str]
    """As the user gave them. Only feeds have several."""
    address: str
    """What a later run knows it by."""
    number: int = 0


def find_inputs(names: Sequence[str], *, follow: bool) -> list[Input]:
    """In the order in which they are named, and each only once."""
    feeds, run = [name for name in names if _is_feed(name)], secrets.token_hex(8)
    found: dict[str, Input] = {}
    for name in names:
        own = [Input("feeds", feeds, "feeds")] if name in feeds else _inputs(name, follow, run)
        for each in own:
            if found.setdefault(each.address, each) != each and each.kind == "topic":
                raise UsageError("Two topics have one name: sample each cluster's by itself.")
    patterns = (each.names for each in found.values() if each.kind == "pattern")
    for path, times in Counter(path for each in patterns for path in Finder(each).named()).items():
        if times > 1:
            raise UsageError(f"{path} matches two patterns, and would be read twice: change one.")
    return list(found.values())


def numbered(inputs: Sequence[Input], memory: SharedMemory) -> list[Input]:
    """The memory keeps, by number, each one's kind, address and the checksum of its beginning."""
    known = {int(number): entry for number, entry in memory.notes(_NUMBERS).items()}
    kinds = {entry[0] for entry in known.values()} | {each.kind for each in inputs}
    if kinds >= {"file", "pattern"}:
        _refuse_overlap([*known.values(), *((each.kind, each.address) for each in inputs)])
    numbers = {address: number for number, (_, address, _) in known.items()}
    new = [each for each in inputs if each.address not in numbers]
    gone = _gone_files(known) if new else {}
    entries = {}
    for each in sorted(new, key=lambda each: (natural_order(each.address), each.address)):
        head = _checksum(each)
        number = gone[head].pop(0) if gone.get(head) else len(known)
        numbers[each.address] = number
        known[number] = entries[str(number)] = each.kind, each.address, head
    memory.note(_NUMBERS, entries)
    return [each._replace(number=numbers[each.address]) for each in inputs]


def _is_feed(name: str) -> bool:
    if name.startswith(KAFKA) or not re.match(r"[a-z]+(:|\Z)", name):
        return False
    from rainband.connectors.feeds import is_feed  # Slow to import.

    return is_feed(name)


def _inputs(name: str, follow: bool, run: str) -> Iterator[Input]:
    if name.startswith(KAFKA):
        yield Input("topic", [name], KAFKA + name.rpartition("/")[2])
    elif is_pipe(name):
        # What comes through a pipe is new in every run.
        yield Input("pipe", [name], f"pipe {name} {run}")
    elif follow and not _exists(path := locate(name)):
        yield Input("pattern" if glob.has_magic(name) else "file", [str(path)], str(path.resolve()))
    else:
        yield from (Input("file", [str(path)], str(path.resolve())) for path in expand(name))


def _gone_files(known: dict[int, tuple[Kind, str, int | None]]) -> dict[int | None, list[int]]:
    """By checksum. A file that has only moved keeps its number, and so its position."""
    gone: dict[int | None, list[int]] = {}
    for number, (_, address, head) in sorted(known.items()):
        if head is not None and not _exists(at(address)):
            gone.setdefault(head, []).append(number)
    return gone


def _exists(path: Location) -> bool:
    with explaining_reads(str(path)):
        return path.exists()


def _checksum(found: Input) -> int | None:
    if found.kind == "file":
        with suppress(OSError), closing(OpenFile(found.address, "utf-8")) as file:
            return crc32(file.read(0, _HEAD_BYTES))
    return None


def _refuse_overlap(entries: Sequence[Sequence[str]]) -> None:
    patterns = {address for kind, address, *_ in entries if kind == "pattern"}
    for address in (address for kind, address, *_ in entries if kind == "file"):
        if any(fnmatchcase(address, pattern) for pattern in patterns):
            raise UsageError(
                f"{address} would be read twice, by its name and by a followed pattern: "
                "name it in one way only, with --follow in every run on a state or in none."
            )
