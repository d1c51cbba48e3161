"""Finds the inputs, and assigns each a number that goes into the hashes of its rows.

New inputs are numbered in the order of their full addresses. The sample therefore depends on
neither the working folder nor the order of the arguments, and no two inputs share hashes.
"""

import glob
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from rainband.apps.sampling.memory import SharedMemory
from rainband.connectors.files.reading.finder import FileFinder, is_pipe
from rainband.connectors.kafka.client import SCHEME, brokers_and_topic, is_topic
from rainband.core.errors import UsageError
from rainband.formats.inputs import expand_pattern, natural_order, wrap_read_errors
from rainband.fs import Location, locate, parse_location

INPUTS = "inputs"
"""The section of the memory's metadata that has the kind and address of each number."""

Kind = Literal["file", "pattern", "pipe", "log", "topic", "feeds"]
"""A pattern is followed. A log is what an earlier run read from a pipe, and did not sample."""


class SampleInput(NamedTuple):
    kind: Kind
    names: list[str]
    """The names that the user gave. All feeds share one input, and other inputs have one name."""
    address: str
    """Identifies the input across runs."""
    number: int = 0
    share: int = 0
    """The files and patterns of one share are read by one source."""

    @property
    def is_files(self) -> bool:
        return self.kind in ("file", "pattern")


def find_inputs(names: Sequence[str], *, follow: bool) -> list[SampleInput]:
    """Return the inputs in the order of their addresses, without duplicates."""
    feeds, run_id = [name for name in names if _is_feed(name)], secrets.token_hex(8)
    found = {"feeds": SampleInput("feeds", feeds, "feeds")} if feeds else {}
    for name in (name for name in names if name not in feeds):
        for input_ in _expand_input(name, follow, run_id):
            if found.setdefault(input_.address, input_) != input_ and input_.kind == "topic":
                raise UsageError(
                    "Two topics have the same name: sample each Kafka cluster separately."
                )
    return [found[address] for address in sorted(sorted(found), key=natural_order)]


def assign_numbers(
    inputs: Sequence[SampleInput], memory: SharedMemory, known_files: Mapping[str, int]
) -> list[SampleInput]:
    """Return the inputs with their numbers, reusing saved numbers and saving new ones.

    Args:
        known_files: The number of each file that was read before, by its address now. A file
            that has moved keeps its number, and a new one at its old address gets another.
    """
    saved = {int(number): entry[:2] for number, entry in memory.get_metadata(INPUTS).items()}
    saved |= {number: ("file", address) for address, number in known_files.items()}
    numbers = {address: number for number, (_, address) in saved.items()} | dict(known_files)
    for input_ in inputs:
        saved[numbers.setdefault(input_.address, len(saved))] = input_.kind, input_.address
    memory.put_metadata({INPUTS: {str(number): entry for number, entry in saved.items()}})
    return [input_._replace(number=numbers[input_.address]) for input_ in inputs]


def files_read(memory: SharedMemory) -> Iterator[Location]:
    """Return the input files of this run and earlier runs that still exist."""
    saved = memory.get_metadata(INPUTS).values()
    addresses = [address for kind, address, *_ in saved if kind in ("file", "pattern") and address]
    return map(parse_location, FileFinder(addresses).named())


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


def _expand_input(name: str, follow: bool, run_id: str) -> Iterator[SampleInput]:
    if is_topic(name):
        yield SampleInput("topic", [name], SCHEME + brokers_and_topic(name)[1])
    elif is_pipe(name):
        # A pipe delivers new rows in every run, so it gets a new address.
        yield SampleInput("pipe", [name], f"pipe {name} {run_id}")
    elif _is_mistaken_feed(name):
        from rainband.connectors.feeds.specs import FORMS

        # Do not repeat the name: a URL may contain a secret.
        raise UsageError(f"An input is neither a file nor a feed: use {FORMS}.")
    elif follow and not _exists(path := locate(name)):
        kind: Kind = "pattern" if glob.has_magic(name) else "file"
        yield SampleInput(kind, [str(path)], str(path.resolve()))
    else:
        yield from (
            SampleInput("file", [str(path)], str(path.resolve())) for path in expand_pattern(name)
        )


def _exists(path: Location) -> bool:
    with wrap_read_errors(str(path)):
        return path.exists()
