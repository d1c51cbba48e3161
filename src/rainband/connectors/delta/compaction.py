"""Merges the small files that frequent commits leave."""

import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl
from deltalake import WriterProperties

from rainband.connectors.delta.storage import TableStorage
from rainband.core.errors import RainbandError

log = logging.getLogger(__name__)

_TARGET_BYTES = (1 << 20, 16 << 20, 128 << 20)
"""Files grow in tiers. With one target, a large file would be rewritten to add each few rows."""
_FILES_PER_MERGE = 10
_WRITER = WriterProperties(compression="ZSTD", max_row_group_bytes=24 << 20)
"""A row group is built in memory. By default it has a million rows, however wide they are."""

_Partition = tuple[Any, ...]


class Compactor:
    """Works on a thread of its own, and only on partitions that this run has written to."""

    def __init__(self, storage: TableStorage) -> None:
        self._storage = storage
        self._written: set[_Partition] = set()
        self._recent: set[_Partition] = set()
        self._commits = 0
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def after_commit(self, df: pl.DataFrame, partition_by: Sequence[str]) -> None:
        self._recent.update(_partitions_of(df, partition_by, unique=True))
        self._commits += 1
        # A merge also follows a run's first commit, since every run may have few commits.
        is_due = self._commits >= _FILES_PER_MERGE or not self._thread
        if is_due and not (self._thread and self._thread.is_alive()):
            partitions, self._recent, self._commits = self._recent, set(), 0
            self._written |= partitions
            self._thread = threading.Thread(
                target=self._compact, args=[partitions, _FILES_PER_MERGE], name="delta-compactor"
            )
            self._thread.start()

    def finish(self) -> None:
        """Merge whatever can be, since no more files will come."""
        self.close()
        if partitions := self._written | self._recent:
            self._compact(partitions, min_files=2)
        self._written, self._recent = set(), set()

    def close(self) -> None:
        if self._thread:
            self._thread.join()

    def _compact(self, partitions: Collection[_Partition], min_files: int) -> None:
        try:
            with self._storage.translating_errors():
                self._merge_files(partitions, min_files)
        except RainbandError as error:
            if not self._has_warned:
                log.warning("Small files were not merged this time, and no row is lost. %s", error)
            self._has_warned = True

    def _merge_files(self, partitions: Collection[_Partition], min_files: int) -> None:
        if not (table := self._storage.load()):
            return
        names, files = table.metadata().partition_columns, pl.DataFrame(table.get_add_actions(True))
        values = _partitions_of(files, [f"partition.{name}" for name in names], unique=False)
        sizes = defaultdict(list)
        for partition, size in zip(values, files["size_bytes"], strict=True):
            sizes[partition].append(size)
        for partition in partitions:
            if target := target_size(sizes[partition], min_files):
                # deltalake spells a null as empty text here.
                same = [
                    (n, "=", "" if v is None else v) for n, v in zip(names, partition, strict=True)
                ]
                before = table.version()
                table.optimize.compact(
                    same or None, target, max_concurrent_tasks=1, writer_properties=_WRITER
                )
                self._storage.sync(table, after=before)


def target_size(sizes: Collection[int], min_files: int) -> int | None:
    """Return the size to merge a partition's files into, or None if there are too few.

    A file belongs to the first tier whose target is over twice its size. The tier that is merged
    is the highest with enough files, and all smaller files join in.

    >>> target_size([900] * 9 + [5 << 20], 10), target_size([900] * 10 + [5 << 20] * 9, 10)
    (None, 1048576)
    """
    tiers = [next((target for target in _TARGET_BYTES if 2 * size < target), 0) for size in sizes]
    return max((tier for tier in _TARGET_BYTES if tiers.count(tier) >= min_files), default=None)


def _partitions_of(df: pl.DataFrame, names: Sequence[str], *, unique: bool) -> list[_Partition]:
    """Delta does not tell empty text from null in a partition."""
    if not (names and df.height):
        return [()] * (min(df.height, 1) if unique else df.height)
    keys = pl.DataFrame([df.get_column(name) for name in names])
    rows = (keys.unique() if unique else keys).iter_rows()
    return [tuple(None if value == "" else value for value in row) for row in rows]
