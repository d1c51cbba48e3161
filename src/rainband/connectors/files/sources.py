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
    _file: io.BufferedReader | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.path is None else str(self.path)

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
        return os.stat(self.path or sys.stdin.fileno())  # noqa: PTH116

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open the content. A failure to read it is raised as `DamagedInputError`."""
        try:
            # Not sys.stdin: Python cannot exit while a thread is waiting on that.
            file = open(self.path or sys.stdin.fileno(), "rb", closefd=bool(self.path))  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"{self.name} cannot be opened: {error.strerror}.") from None
        self._file = file
        try:
            with file, decompressed(file) as content:
                yield content
        except READ_ERRORS as error:
            raise DamagedInputError(f"{self.name} is cut short or damaged: {error}.") from None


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
