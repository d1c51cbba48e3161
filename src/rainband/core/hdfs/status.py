"""What the NameNode knows of a file."""

from stat import S_IFDIR, S_IFREG
from typing import Any, NamedTuple, Self


class Status(NamedTuple):
    """Its fields are those of `os.stat_result`."""

    st_mode: int
    st_ino: int
    st_size: int
    st_mtime_ns: int
    st_dev: int = -1

    @classmethod
    def of(cls, answer: dict[str, Any]) -> Self:
        kind = S_IFDIR if answer["type"] == "DIRECTORY" else S_IFREG
        mode, changed_ns = kind | int(answer["permission"], 8), answer["modificationTime"] * 10**6
        return cls(mode, answer["fileId"], answer["length"], changed_ns)

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9

    @property
    def st_ctime(self) -> float:
        """HDFS keeps no time of its own for this."""
        return self.st_mtime
