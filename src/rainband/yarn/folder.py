"""What is kept on HDFS. A cluster's owner and its master talk through files there."""

import json
import time
import uuid
from stat import S_ISVTX, S_IWGRP, S_IWOTH

import msgspec

from rainband.connectors.hdfs import HdfsPath
from rainband.core.errors import UsageError
from rainband.yarn.status import MasterReport

_OWNER_ONLY = 0o700
_READ_TRIES, _REWRITE_SECS = 20, 0.25


class Staging:
    def __init__(self, given: HdfsPath) -> None:
        self._given, self.root = given, given / "rainband-yarn"

    def prepare(self) -> None:
        """Whoever could write here could run code as the user."""
        self._given.mkdir(parents=True, exist_ok=True)
        mode = self._given.stat().st_mode
        if mode & (S_IWGRP | S_IWOTH) and not mode & S_ISVTX:
            raise UsageError(f"Others can write to {self._given}: stage in a folder of your own.")
        self.root.mkdir(_OWNER_ONLY, exist_ok=True)
        self.root.chmod(_OWNER_ONLY)  # It fails on a folder that someone else has made.

    def folder(self, name: str, application: str) -> "Folder":
        return Folder(self.root / f"{name}.{application}")

    def applications(self, name: str) -> set[str]:
        """The ids of those of that name that have a folder."""
        return {path.suffix[1:] for path in self.root.glob(f"{name}.application_*")}


class Folder:
    """One cluster's. It is there from the launch to the shutdown."""

    def __init__(self, path: HdfsPath) -> None:
        self.path, self.parcel = path, path / "parcel.tar"

    def create(self, parcel: bytes) -> None:
        self.path.mkdir(_OWNER_ONLY)
        self.parcel.write_bytes(parcel)
        self.parcel.chmod(0o600)

    def wish(self, **wishes: object) -> None:
        draft = self.path / f"{uuid.uuid4()}.partial"
        draft.write_text(json.dumps(wishes))
        draft.replace(self.path / "wishes.json")

    def report(self) -> MasterReport | None:
        """None before the master has written one."""
        file = self.path / "status.json"
        for _ in range(_READ_TRIES):
            try:
                return msgspec.json.decode(file.read_bytes(), type=MasterReport)
            except (FileNotFoundError, msgspec.DecodeError):
                if not file.exists():
                    break
                time.sleep(_REWRITE_SECS)  # The master is replacing it.
        return None
