"""Finds input files, and opens them whether or not they are compressed."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rainband.core.errors import RainbandError, UsageError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STANDARD_INPUT = "-"
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class DamagedInputError(RainbandError):
    """An input ends early or is corrupt. What came before the damage was read."""


@dataclass
class Source:
    path: Path | None
    """None for standard input."""
    label: str | None = None
    """What to call it, if not by its path."""
    most_bytes: int | None = None
    """What a file has beyond these is not read, so that it may grow meanwhile."""
    _file: io.BufferedReader | None = None

    @property
    def name(self) -> str:
        return self.label or str(self.path or "standard input")

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once, and may never end."""
        return self.path is None or not self.path.is_file()

    @property
    def suffix(self) -> str:
        """That of the content: ".csv" for "Posts.CSV.gz"."""
        suffixes = [suffix.lower() for suffix in self.path.suffixes] if self.path else []
        return next((each for each in reversed(suffixes) if each not in COMPRESSED_SUFFIXES), "")

    @property
    def size(self) -> int:
        return self.stat().st_size

    @property
    def bytes_read(self) -> int:
        """Of a file as it is on disk. Any thread may ask."""
        try:
            return os.lseek(self._file.fileno(), 0, os.SEEK_CUR) if self._file else 0
        except (OSError, ValueError):
            return self.size

    def stat(self) -> os.stat_result:
        return os.stat(self.path or 0)  # noqa: PTH116

    def open_raw(self) -> io.RawIOBase:
        try:
            if self.path and self.most_bytes is not None:
                return _Beginning(self.path, self.most_bytes)
            # Not sys.stdin: workers replace it, and Python cannot exit while a thread waits on it.
            return io.FileIO(self.path or 0, closefd=bool(self.path))
        except OSError as error:
            raise UsageError(f"{self.name} cannot be opened: {error.strerror}.") from None

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open the content. A failure to read it is raised as `DamagedInputError`."""
        file: io.BufferedReader = io.BufferedReader(self.open_raw())
        self._file = file
        try:
            with file, decompressed(file) as content:
                yield content
        except READ_ERRORS as error:
            raise DamagedInputError(f"{self.name} is cut short or damaged: {error}.") from None


class _Beginning(io.FileIO):
    """A file that ends after `size` bytes."""

    # FileIO's own would not go through `readinto`.
    read, readall = io.RawIOBase.read, io.RawIOBase.readall  # type: ignore[assignment]

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path)
        self._size = size

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: max(self._size - self.tell(), 0)])


def find_sources(inputs: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """One source for each file that these paths, patterns or "-" name."""
    found: dict[Path | None, Path | None] = {}
    for name in map(str, inputs):
        if name == STANDARD_INPUT:
            found[None] = None
        else:
            for path in expand(name):
                found.setdefault(path.resolve(), path)
    return [Source(path) for path in found.values()]


def expand(name: str) -> list[Path]:
    """The files that a path or pattern names. It is a mistake if there are none."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise UsageError(f"{name} is a folder: name the files in it, as in '{path / '*.jsonl'}'.")
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if files := sorted((match for match in matches if not match.is_dir()), key=natural_order):
        return files
    raise UsageError(f"There is no file {'like ' * glob.has_magic(name)}{name}: check the path.")


def natural_order(path: Path | str) -> str:
    """So that part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def decompressed(file: io.BufferedReader) -> Any:
    """The file itself, unless its first bytes show that it is compressed."""
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
        return bz2.open(file)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", start):
        # Reddit's dumps need the largest window.
        return zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})
    return file
