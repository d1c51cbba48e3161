"""mypy reads this: types must flow through a chain."""

from typing import assert_type

from rainband import Flow
from rainband.connectors import read_lines, read_values, write_list
from rainband.flow import DataStream, Entry, Pair, Table, Window, Windows


async def length_of(word: str) -> int:
    return len(word)


def number(seen: int | None, word: str) -> tuple[int, float]:
    return (seen or 0) + 1, len(word) / 2


flow = Flow("typed")
words = flow.read(read_lines("words.txt")).flat_map(str.split)
assert_type(words, DataStream[str])
assert_type(words.map_async(length_of).filter(lambda length: length > 2), DataStream[int])

keyed = words.key_by(lambda word: word.encode())
counts = keyed.count()
assert_type(counts, Table[bytes, int])
assert_type(counts.map(lambda entry: entry.value), DataStream[int])
assert_type(counts.top(3), DataStream[list[Entry[bytes, int]]])
assert_type(
    keyed.aggregate(list[str], lambda total, word: [*total, word], finish=len), Table[bytes, int]
)
assert_type(keyed.stateful_map(number).map(round), DataStream[int])
assert_type(keyed.lookup(counts), DataStream[Pair[str, int | None]])

windows = keyed.tumbling("1m").sum(lambda word: len(word) / 2)
assert_type(windows, Windows[bytes, float])
assert_type(windows.filter(bool), DataStream[Window[bytes, float]])

sizes = flow.read(read_values([1.5])).key_by(lambda size: bytes(int(size)))
assert_type(keyed.left_join(sizes).map(lambda pair: pair.right), DataStream[float | None])

# In strict mode, an ignore that silences nothing is an error itself.
words.map(lambda word: word + 1)  # type: ignore[operator]
words.write(write_list(list[int]()))  # type: ignore[arg-type]
keyed.join(words.key_by(len))  # type: ignore[arg-type]
