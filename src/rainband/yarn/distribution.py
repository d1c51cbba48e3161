"""Storm's own files, checked here and kept on HDFS."""

import hashlib
import logging
import re
import shutil
import tarfile
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

from rainband.connectors.hdfs import HdfsPath
from rainband.core.errors import UsageError

log = logging.getLogger(__name__)

# Not conf, logs or storm-local, where an installation that has been used keeps its secrets.
_PARTS = ("lib", "lib-worker", "lib-webapp", "extlib", "extlib-daemon", "public")
_SERVER_JAR = re.compile(r"(?P<home>([^/]+/)?)lib/storm-server-[^/]+\.jar")
_ADVICE = "give Storm's binary .tar.gz, or the folder that it unpacks to"


class Distribution:
    """An official .tar.gz, or a folder like the one inside it."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_folder = path, path.is_dir()
        self._names = _list_folder(path) if self._is_folder else _list_archive(path)
        server = next(filter(None, map(_SERVER_JAR.fullmatch, self._names)), None)
        self.home = server["home"] if server else ""
        """The way from the top of the archive to `lib`."""
        for jar in ("lib/storm-server", "lib-worker/storm-client"):
            if not self._has(jar):
                raise UsageError(f"{path} has no {jar}-VERSION.jar: {_ADVICE}.")
        self.has_ui = self._has("lib-webapp/storm-webapp")

    def stage(self, folder: HdfsPath) -> HdfsPath:
        """Upload it, unless the same content is there already."""
        staged = folder / f"storm-{self._digest()}.{'tar' if self._is_folder else 'tar.gz'}"
        if staged.exists():
            log.info("HDFS already has this Storm.")
            return staged
        log.info("Uploading Storm to %s.", folder)
        partial = folder / f"{uuid.uuid4()}.partial"
        try:
            with partial.open("wb") as output:
                if self._is_folder:
                    with tarfile.open(fileobj=output, mode="w|", dereference=True) as archive:
                        for name in self._names:
                            archive.add(self._path / name, name)
                else:
                    with self._path.open("rb") as source:
                        shutil.copyfileobj(source, output)
            # Never replaced: YARN refuses a file whose time has changed under a running cluster.
            with suppress(FileExistsError):
                partial.rename(staged)
        finally:
            partial.unlink(missing_ok=True)
        return staged

    def _has(self, jar: str) -> bool:
        return any(name.startswith(f"{self.home}{jar}-") for name in self._names)

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for name in self._names if self._is_folder else [""]:
            with (self._path / name).open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:32]


def _list_folder(folder: Path) -> list[str]:
    files = (file for part in _PARTS for file in (folder / part).rglob("*") if file.is_file())
    return sorted(file.relative_to(folder).as_posix() for file in files)


def _list_archive(path: Path) -> list[str]:
    try:
        with tarfile.open(path, "r:gz") as archive:
            return [name.removeprefix("./") for name in archive.getnames()]
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        raise UsageError(f"{path} is not a whole .tar.gz: {_ADVICE}.") from None
