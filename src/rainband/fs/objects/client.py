"""`Bucket`, which makes each request through fsspec, and retries it during an outage."""

import os
import threading
from collections.abc import Callable, Mapping
from datetime import datetime
from hashlib import blake2b
from stat import S_IFDIR, S_IFREG
from typing import Any, NamedTuple, TypeVar

from rainband.core.errors import UsageError
from rainband.fs.objects.errors import UnreachableError, translate
from rainband.fs.objects.stores import STORES, ObjectStore
from rainband.fs.remote_file import FileStatus
from rainband.fs.retries import RetryPolicy

T = TypeVar("T")

FOLDER = FileStatus(S_IFDIR | 0o755, 0, 0, 0)

_lock = threading.Lock()
_file_systems: dict[object, Any] = {}
_reached: set[str] = set()
"""Stores that have responded. For any other, no response suggests a wrong endpoint."""


class Bucket(NamedTuple):
    """A bucket, or a container on Azure, as written in a URL."""

    scheme: str
    authority: str

    @property
    def store(self) -> ObjectStore:
        return STORES[self.scheme]

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.authority}/{key}"

    def request(self, key: str, call: Callable[[Any, str], T]) -> T:
        """Make an idempotent call with the file system and its name for the key."""
        return self.with_retries(key, lambda _: self.request_once(key, call))

    def with_retries(self, key: str, attempt: Callable[[bool], T]) -> T:
        policy = RetryPolicy(self.store.name, "RAINBAND_OBJECT_STORE_PATIENCE")
        return policy.call(self.url(key), attempt)

    def request_once(self, key: str, call: Callable[[Any, str], T]) -> T:
        store = self.store
        try:
            result = call(self._file_system(), f"{self.authority.partition('@')[0]}/{key}")
        except MemoryError:  # Not the store's fault.
            raise
        except Exception as error:
            translated = translate(error, store, self.url(key))
        else:
            _reached.add(store.name)
            return result
        if not isinstance(translated, UnreachableError):
            _reached.add(store.name)
        elif store.name not in _reached:
            translated = UsageError(
                f"{store.name} cannot be reached for {self.url(key)}, since {translated}: "
                "check the network and the endpoint."
            )
        raise translated  # Outside the handler, so that no traceback shows the original.

    def status_of(self, info: Mapping[str, Any]) -> FileStatus:
        """Each version of each object has an inode of its own, as a replaced file has."""
        if info["type"] != "file" or info["name"].endswith("/"):
            return FOLDER
        time = _first(info, "LastModified", "mtime", "last_modified", "created")
        secs = time.timestamp() if isinstance(time, datetime) else time
        version = _first(info, "ETag", "generation", "etag") or secs
        identity = f"{info['name'].lstrip('/')} {version}".replace('"', "").encode()
        inode = int.from_bytes(blake2b(identity, digest_size=7).digest())
        # A listing may have milliseconds, which the object's own headers lack.
        return object_status(inode, int(secs) * 10**9, info["size"])

    def _file_system(self) -> Any:
        """Return this process's one client. Creating it is slow, and fsspec has one per thread."""
        store, parts = self.store, self.store.authority.fullmatch(self.authority)
        assert parts
        identity = store.name, self.authority.partition("@")[2], os.getpid()
        with _lock:
            if identity not in _file_systems:
                _file_systems[identity] = store.file_system_class()(
                    use_listings_cache=False, **store.options(parts.groupdict())
                )
                store.configure(_file_systems[identity])
            return _file_systems[identity]


def object_status(inode: int, changed_ns: int, size: int) -> FileStatus:
    return FileStatus(S_IFREG | 0o644, inode, size, changed_ns, st_dev=-2)  # HDFS is device -1.


def _first(info: Mapping[str, Any], *names: str) -> Any:
    return next(filter(None, map(info.get, names)), 0)
