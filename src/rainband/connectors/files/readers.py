"""Sources that read files.

Each takes paths, HDFS URLs, patterns such as "logs/**/*.gz", and "-" for standard input. With
`follow`, it never ends: it reads what is appended, new files that match, and across rotations.
"""

from collections.abc import Sequence
from typing import Any

from rainband.connectors.files.formats import CsvFormat, JsonFormat, LineFormat, ParquetFormat
from rainband.connectors.files.reading.source import FileSource
from rainband.core.places import PathOrUrl
from rainband.flow.source import Source


def read_lines(*paths: PathOrUrl, follow: bool = False, encoding: str = "utf-8") -> Source[str]:
    """Each line without its end, empty ones too."""
    return FileSource(paths, LineFormat(), follow=follow, encoding=encoding)


def read_csv(
    *paths: PathOrUrl,
    follow: bool = False,
    encoding: str = "utf-8",
    separator: str | None = None,
    columns: Sequence[str] = (),
) -> Source[dict[str, str]]:
    """Each row as text under the header's names.

    Args:
        separator: By default, whichever of comma, tab, semicolon and bar fits each file.
        columns: The names, for files that have no header.
    """
    return FileSource(paths, CsvFormat(separator, columns), follow=follow, encoding=encoding)


def read_jsonl(*paths: PathOrUrl, follow: bool = False, encoding: str = "utf-8") -> Source[Any]:
    """The JSON value on each line, or each object of an array that fills the file."""
    return FileSource(paths, JsonFormat(), follow=follow, encoding=encoding)


def read_parquet(*paths: PathOrUrl, follow: bool = False) -> Source[dict[str, Any]]:
    """Each row, with its columns' types."""
    return FileSource(paths, ParquetFormat(), follow=follow)
