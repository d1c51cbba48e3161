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
from rainband.connectors.files.reading.tracker import FileFinder, is_pipe
from rainband.connectors.kafka.client import SCHEME, brokers_and_topic, is_topic
from rainband.core.errors import UsageError
from rainband.formats.inputs import expand_pattern, natural_order, wrap_read_errors
from rainband.fs import Location, locate, parse_location

_NUMBERS = "inputs"
_HEAD_BYTES = 1024

Kind = Literal["file", "pattern", "pipe", "topic", "feeds"]


class SampleInput(NamedTuple):
    kind: Kind
    names: list[str]
    """As the user gave them. Only feeds have several."""
    address: str
    """What a later run knows it by."""
    number: int = 0


def find_inputs(names: Sequence[str], *, follow: bool) -> list[SampleInput]:
    """In the order in which they are named, and each only once."""
    feeds, run = [name for name in names if _is_feed(name)], secrets.token_hex(8)
    found: dict[str, SampleInput] = {}
    for name in names:
        own = (
            [SampleInput("feeds", feeds, "feeds")]
            if name in feeds
            else _expand_input(name, follow, run)
        )
        for each in own:
            if found.setdefault(each.address, each) != each and each.kind == "topic":
                raise UsageError("Two topics have one name: sample each cluster's by itself.")
    patterns = (each.names for each in found.values() if each.kind == "pattern")
    for path, times in Counter(
        path for each in patterns for path in FileFinder(each).named()
    ).items():
        if times > 1:
            raise UsageError(f"{path} matches two patterns, and would be read twice: change one.")
    return list(found.values())


class _SavedInput(NamedTuple):
    """What the memory keeps under an input's number."""

    kind: Kind
    address: str
    checksum: int | None
    """Of a file's first bytes."""
    length: int = _HEAD_BYTES

    def begins(self, head: bytes | None) -> bool:
        return head is not None and crc32(head[: self.length]) == self.checksum

    def may_have_grown(self) -> bool:
        """Whether it was short, and still begins as it did."""
        return self.length < _HEAD_BYTES and self.begins(_read_head(self.address))


def assign_numbers(inputs: Sequence[SampleInput], memory: SharedMemory) -> list[SampleInput]:
    known = _load_saved_inputs(memory)
    kinds = {entry.kind for entry in known.values()} | {each.kind for each in inputs}
    if kinds >= {"file", "pattern"}:
        _refuse_overlap([*known.values(), *inputs])
    in_order = sorted(inputs, key=lambda each: (natural_order(each.address), each.address))
    if {each.address for each in inputs} - {entry.address for entry in known.values()}:
        known |= _find_moved_files(known, in_order)
    numbers = {entry.address: number for number, entry in known.items()}
    for each in in_order:
        number = numbers.setdefault(each.address, len(known))
        if number not in known or known[number].may_have_grown():
            known[number] = _entry_for(each)
    memory.put_metadata(_NUMBERS, {str(number): tuple(entry) for number, entry in known.items()})
    return [each._replace(number=numbers[each.address]) for each in inputs]


def files_read(memory: SharedMemory) -> Iterator[Location]:
    """Those of this run and of earlier ones that are still there."""
    for kind, address, *_ in _load_saved_inputs(memory).values():
        if kind == "pattern":
            yield from map(parse_location, FileFinder([address]).named())
        elif kind == "file" and address and _exists(path := parse_location(address)):
            yield path


def _load_saved_inputs(memory: SharedMemory) -> dict[int, _SavedInput]:
    return {
        int(number): _SavedInput(*entry) for number, entry in memory.get_metadata(_NUMBERS).items()
    }


def _is_feed(name: str) -> bool:
    if is_topic(name) or not re.match(r"[a-z]+(:|\Z)", name):
        return False
    from rainband.connectors.feeds import is_feed  # Slow to import.

    return is_feed(name)


def _is_mistaken_feed(name: str) -> bool:
    if any(glob.iglob(name)):  # noqa: PTH207
        return False
    from rainband.connectors.feeds.specs import resembles_feed

    return resembles_feed(name)


def _expand_input(name: str, follow: bool, run: str) -> Iterator[SampleInput]:
    if is_topic(name):
        yield SampleInput("topic", [name], SCHEME + brokers_and_topic(name)[1])
    elif is_pipe(name):
        # What comes through a pipe is new in every run.
        yield SampleInput("pipe", [name], f"pipe {name} {run}")
    elif _is_mistaken_feed(name):
        from rainband.connectors.feeds.specs import FORMS

        # It is not repeated, since it may hold a key.
        raise UsageError(f"An input is neither a file nor a feed: use {FORMS}.")
    elif follow and not _exists(path := locate(name)):
        yield SampleInput(
            "pattern" if glob.has_magic(name) else "file", [str(path)], str(path.resolve())
        )
    else:
        yield from (
            SampleInput("file", [str(path)], str(path.resolve())) for path in expand_pattern(name)
        )


def _find_moved_files(
    known: dict[int, _SavedInput], inputs: Sequence[SampleInput]
) -> dict[int, _SavedInput]:
    """A file keeps its number, and so its position, even if another has taken its old name."""
    files = {number: entry for number, entry in sorted(known.items()) if entry.kind == "file"}
    gone = {number: it for number, it in files.items() if not it.begins(_read_head(it.address))}
    in_place = {entry.address for number, entry in files.items() if number not in gone}
    moved: dict[int, _SavedInput] = {}
    for each in inputs:
        if gone and each.kind == "file" and each.address not in in_place:
            head = _read_head(each.address)
            if numbers := [number for number, it in gone.items() if it.length and it.begins(head)]:
                moved[numbers[0]] = _entry_for(each)
                del gone[numbers[0]]
    taken = {entry.address for entry in moved.values()}
    # The file that had such a name before may yet turn up under another.
    lost = {number: it._replace(address="") for number, it in gone.items() if it.address in taken}
    return moved | lost


def _exists(path: Location) -> bool:
    with wrap_read_errors(str(path)):
        return path.exists()


def _entry_for(found: SampleInput) -> _SavedInput:
    if found.kind == "file" and (head := _read_head(found.address)) is not None:
        return _SavedInput(found.kind, found.address, crc32(head), len(head))
    return _SavedInput(found.kind, found.address, None)


def _read_head(address: str) -> bytes | None:
    if address and _exists(parse_location(address)):
        with suppress(OSError), closing(OpenFile(address, "utf-8")) as file:
            return file.read(0, _HEAD_BYTES)
    return None


def _refuse_overlap(entries: Sequence[_SavedInput | SampleInput]) -> None:
    patterns = {each.address for each in entries if each.kind == "pattern"}
    for address in (each.address for each in entries if each.kind == "file"):
        if any(fnmatchcase(address, pattern) for pattern in patterns):
            raise UsageError(
                f"{address} would be read twice, by its name and by a followed pattern: "
                "name it in one way only, with --follow in every run on a state or in none."
            )
