"""Where a Delta table is: loads it, commits to it durably, and translates the errors."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, TableNotFoundError

from rainband.connectors.outages import UnavailableError
from rainband.core.errors import RainbandError, UsageError
from rainband.fs.local import sync_path
from rainband.fs.objects.errors import access_denied
from rainband.fs.objects.stores import STORES

_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
_URL = re.compile(r"([\w+]{2,})://(.*)", re.DOTALL)
_HAS_CREDENTIALS = re.compile(r".*:.*@|.*\?", re.DOTALL)
_TRANSIENT = re.compile(
    r"error sending request|(request|response) body|timed out|status code:? (5\d\d|408|429)"
)
_NO_BUCKET = re.compile(r"NoSuchBucket|ContainerNotFound|File not found: .*_delta_log/$")
"""In a bucket that exists, the listing of a missing log is empty, and no error."""
_DENIED = re.compile(r"status code:? (40[13])(?:.*<Code>(\w+)</Code>)?")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class TableStorage:
    uri: str
    is_local: bool

    @classmethod
    def at(cls, path: str | PathLike[str]) -> "TableStorage":
        if not (url := _URL.match(name := os.fspath(path))):
            return cls(str(Path(name).expanduser()), is_local=True)
        if url[1] not in _SCHEMES:
            raise UsageError(
                f"A Delta table cannot be at {url[1]}://: give a folder, or an s3://, gs:// or "
                "az:// URL."
            )
        if _HAS_CREDENTIALS.match(url[2]):
            raise UsageError(
                "A Delta table's URL may hold no credentials or options: put them in the "
                "environment, as in AWS_ACCESS_KEY_ID."
            )
        return cls(name.rstrip("/"), is_local=False)

    def __str__(self) -> str:
        return f"The Delta table {self.uri}"

    def below(self, name: str) -> "TableStorage":
        return TableStorage(f"{self.uri}/{name}", self.is_local)

    def load(self, version: int | None = None) -> DeltaTable | None:
        try:
            return DeltaTable(self.address, version, self._options)
        except TableNotFoundError:
            return None

    def create(self, schema: Mapping[str, pl.DataType], partition_by: Sequence[str]) -> DeltaTable:
        """Create an empty table, unless another writer has just done so."""
        write_deltalake(
            self.address,
            pl.DataFrame(schema=schema),
            mode="ignore",
            partition_by=list(partition_by) or None,
            storage_options=self._options,
        )
        table = DeltaTable(self.address, storage_options=self._options)
        self.sync(table, after=-1)
        return table

    def commit(
        self, table: DeltaTable, rows: Any, versions: Mapping[str, int], *, replaces: bool = False
    ) -> None:
        """Write rows, and set the versions of application transactions.

        It fails if another commit has set one of those since `table` was loaded.
        """
        before, transactions = table.version(), [Transaction(*each) for each in versions.items()]
        options: dict[str, Any] = {"mode": "overwrite" if replaces else "append"}
        properties = CommitProperties(app_transactions=transactions)
        write_deltalake(table, rows, schema_mode="merge", commit_properties=properties, **options)
        self.sync(table, after=before)

    def sync(self, table: DeltaTable, after: int) -> None:
        """Put the commits after a version on disk, which deltalake does not wait for."""
        if not self.is_local:
            return
        root, versions = Path(self.address), range(after + 1, table.version() + 1)
        commits = [root / "_delta_log" / f"{version:020}.json" for version in versions]
        actions = (json.loads(line) for path in commits for line in path.read_bytes().splitlines())
        files = [root / unquote(action["add"]["path"]) for action in actions if "add" in action]
        folders = {folder for path in (*files, *commits) for folder in path.parents}
        for path in (*files, *commits, *(f for f in folders if f.is_relative_to(root.parent))):
            if path.exists():
                sync_path(path)

    def remove(self) -> None:
        """Remove a table of Rainband's own. In an object store, its small log stays."""
        if self.is_local:
            shutil.rmtree(self.address, ignore_errors=True)
        elif table := self.load():
            table.delete()
            table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except RainbandError:
            raise
        except Exception as error:  # deltalake raises even the base class.
            text = " ".join(_COLOURS.sub("", str(error)).replace("↳", " ").split()).rstrip(".")
            if isinstance(error, CommitFailedError) and "concurrent" in text.lower():
                raise UnavailableError(f"{self} was changed by another writer.") from None
            if not self.is_local and _TRANSIENT.search(text):
                raise UnavailableError(f"{self} is unavailable: {text}.") from None
            if not self.is_local and _NO_BUCKET.search(text):
                raise UsageError(
                    f"Cannot write to {self.uri}: The bucket does not exist."
                ) from None
            if not self.is_local and (denial := _DENIED.search(text)):
                store = STORES[self.uri.partition(":")[0]]
                raise access_denied(store, self.uri, denial[2] or denial[1]) from None
            raise RainbandError(f"{self} could not be written: {text}.") from None

    @property
    def address(self) -> str:
        return str(Path(self.uri).absolute()) if self.is_local else self.uri

    @property
    def _options(self) -> dict[str, str]:
        """deltalake reads the credentials and the endpoint from the environment by itself."""
        if self.is_local:
            return {}
        options = {"max_retries": "2"}  # A longer outage is reported, and then waited out.
        if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"):
            options["allow_http"] = "true"
        return options
