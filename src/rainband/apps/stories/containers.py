"""Array-backed containers that kernels can use, and `Saveable`, which snapshots state."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rainband.apps.stories.kernels import (
    Flags,
    Ints,
    Ragged,
    Records,
    SmallInts,
    inlined,
    kernel,
    mix_hash,
)


class Saveable:
    """A part of the detector that can be converted to plain data for a snapshot, and back."""

    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that make up the state. Each is plain data or `Saveable`.

    An attribute's name, without leading underscores, is its key in the snapshot. Renaming the
    attribute therefore changes the state format.
    """

    def save(self) -> dict[str, Any]:
        """Return a snapshot. It shares this object's memory, so store it before any update."""
        values = {name: getattr(self, name) for name in self.saved}
        return {
            name.lstrip("_"): value.save() if isinstance(value, Saveable) else value
            for name, value in values.items()
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Load a snapshot into a new object that was created with the same settings."""
        for name in self.saved:
            if isinstance(part := getattr(self, name), Saveable):
                part.restore(saved[name.lstrip("_")])
            else:
                setattr(self, name, saved[name.lstrip("_")])


class SlidingBuffer(Saveable):
    """A queue of rows that keep their sequence numbers as older rows are dropped.

    A view of `rows` stays valid, because no row is ever moved within a buffer.
    """

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.first = 0
        """The sequence number of `rows[0]`."""
        self._buffer = np.empty((0, *row_shape), dtype)
        self._head = self._tail = 0

    @property
    def rows(self) -> NDArray[Any]:
        return self._buffer[self._head : self._tail]

    @property
    def end(self) -> int:
        """The sequence number that the next row will get."""
        return self.first + self._tail - self._head

    def reserve(self, count: int) -> NDArray[Any]:
        """Return `rows` followed by `count` spare rows. Fill some, then call `commit`."""
        if self._tail + count > len(self._buffer):
            live = self.rows
            # Not `np.empty`, whose spare rows may hold freed memory, such as a deleted post's text.
            self._buffer = np.zeros(((len(live) + count) * 3 // 2, *live.shape[1:]), live.dtype)
            self._buffer[: len(live)] = live
            self._head, self._tail = 0, len(live)
        return self._buffer[self._head : self._tail + count]

    def commit(self, count: int) -> None:
        self._tail += count

    def extend(self, rows: Any) -> None:
        self.reserve(len(rows))
        if self._buffer.dtype == object:  # Stops NumPy from reading items as more dimensions.
            rows = np.fromiter(rows, object, len(rows))
        self._buffer[self._tail : self._tail + len(rows)] = rows
        self._tail += len(rows)

    def drop_before(self, number: int) -> None:
        self._head += number - self.first
        self.first = number

    def preview(self, rows: Any) -> NDArray[Any]:
        """Return `rows` as they would be after `extend`. Valid until the next change."""
        self.extend(rows)
        extended, self._tail = self.rows, self._tail - len(rows)
        return extended

    def save(self) -> dict[str, Any]:
        rows = self.rows
        return {"first": self.first, "rows": rows.tolist() if rows.dtype == object else rows}

    def restore(self, saved: dict[str, Any]) -> None:
        self.first, self._head, self._tail = saved["first"], 0, 0
        self.extend(saved["rows"])


class RaggedBuffer(Saveable):
    """A sliding buffer with a variable number of rows for each post."""

    saved = ("_starts", "_rows")

    def __init__(self, width: int) -> None:
        self._starts = SlidingBuffer(np.int64)
        self._starts.extend([0])
        self._rows = SlidingBuffer(np.int32, (width,))

    @property
    def first(self) -> int:
        return self._starts.first

    @property
    def end(self) -> int:
        """The number that the next post will get."""
        return self._starts.end - 1

    def view(self) -> Ragged:
        """Return the retained posts. Subtract `starts[0]` from a start to index `rows`."""
        return Ragged(self._starts.rows, self._rows.rows)

    def rows_of(self, post: int) -> SmallInts:
        starts, index, offset = self._starts.rows, post - self._starts.first, self._rows.first
        return self._rows.rows[starts[index] - offset : starts[index + 1] - offset]

    def extend(self, posts: Ragged) -> None:
        self._starts.extend(posts.starts[1:] + self._rows.end)
        self._rows.extend(posts.rows)

    def preview(self, posts: Ragged) -> Ragged:
        starts = self._starts.preview(posts.starts[1:] + self._rows.end)
        return Ragged(starts, self._rows.preview(posts.rows))

    def drop_before(self, post: int) -> None:
        self._starts.drop_before(post)
        self._rows.drop_before(int(self._starts.rows[0]))


class KeyTable(Saveable):
    """An open-addressing hash table from non-zero keys to a fixed number of integers.

    Each slot is a row: the key, then its values.
    """

    def __init__(self, values_per_key: int) -> None:
        self.slots = np.zeros((16, 1 + values_per_key), np.int64)
        self.size = 0
        """The number of keys. A kernel's caller must add the keys that the kernel inserted."""

    def has_room_for(self, new_keys: int) -> bool:
        return 4 * (self.size + new_keys) <= 3 * len(self.slots)

    def rebuild(self, keep: Flags, new_keys: int) -> None:
        """Drop the slots where `keep` is False, and make room for `new_keys` more keys."""
        self.fill(self.slots, new_keys, keep)

    def fill(self, rows: ArrayLike, new_keys: int = 0, keep: Flags | bool = True) -> None:
        """Replace the content with `rows`, and make room for `new_keys` more keys."""
        rows = np.ascontiguousarray(rows, np.int64)
        kept = np.flatnonzero((rows[:, 0] != 0) & keep)
        capacity = 1 << (2 * len(kept) + 4 * new_keys // 3 + 16).bit_length()
        self.slots, self.size = _aligned_zeros(capacity, rows.shape[1]), len(kept)
        _insert_all(self.slots, rows, kept)

    def get(self, keys: ArrayLike) -> Ints:
        """Return a copy of each key's slot, or zeros for a missing key."""
        return self.slots[_slots_of(self.slots, np.array(keys, np.int64))]

    def slot_of(self, key: int) -> int:
        return int(_slots_of(self.slots, np.array([key]))[0])

    def save(self) -> dict[str, Any]:
        return {"rows": self.slots.compress(self.slots[:, 0] != 0, axis=0)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.fill(saved["rows"])


def _aligned_zeros(rows: int, columns: int) -> Ints:
    """Begin at a cache line, so that a row of up to eight words is in a single line."""
    words = np.zeros(rows * columns + 8, np.int64)
    return words[-words.ctypes.data % 64 // 8 :][: rows * columns].reshape(rows, columns)


def words_in(record: np.dtype[Any]) -> int:
    """Return the size of a record in 64-bit words."""
    return record.itemsize // 8


def as_records(rows: Ints, record: np.dtype[Any]) -> Records:
    """View each row as a record, without copying. Snapshots store only the plain rows."""
    return rows.view(record)[:, 0]


def as_rows(records: Records) -> Ints:
    return records.view(np.int64).reshape(len(records), words_in(records.dtype))


@inlined
def home_slot(slots: Ints, key: int) -> int:
    """Return the first slot to probe for a key."""
    return (mix_hash(key) >> 32) & (len(slots) - 1)


@inlined
def slot_of(slots: Ints, key: int) -> int:
    """Return the slot that holds `key`, or else the empty slot where it would be inserted."""
    mask, slot = len(slots) - 1, home_slot(slots, key)
    # One test for "neither this key nor empty", which is nearly always false, and so predictable.
    while np.float32(slots[np.uint64(slot), 0] ^ key) * np.float32(slots[np.uint64(slot), 0]):
        slot = (slot + 1) & mask
    return slot


@kernel
def _insert_all(slots: Ints, rows: Ints, kept: Ints) -> None:
    for row in kept:
        slot = slot_of(slots, rows[row, 0])
        for column in range(rows.shape[1]):
            slots[slot, column] = rows[row, column]


@kernel
def _slots_of(slots: Ints, keys: Ints) -> Ints:
    found = np.empty_like(keys)
    for i in range(len(keys)):
        found[i] = slot_of(slots, keys[i])
    return found
