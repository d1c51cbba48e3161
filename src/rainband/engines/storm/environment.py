"""The installed packages that travel with a topology, as one archive named by its content."""

import gzip
import hashlib
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import IO

from rainband.core.errors import UsageError

_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?[^;]*(?:;(.*))?")
_EXTRA = re.compile(r"""extra\s*==\s*["'](.*?)["']""")
_COMPILED = (".so", ".pyd", ".dylib")


@dataclass(frozen=True)
class Environment:
    files: Mapping[str, Path]
    """By their path in the archive."""

    @classmethod
    def installed(cls, packages: Iterable[metadata.Distribution]) -> "Environment":
        """As they are on this machine."""
        files: dict[str, Path] = {}
        for package in packages:
            if package.files is None:
                raise UsageError(
                    f"{package.name} has no record of its files, so it cannot travel: "
                    "install it with pip, or use the workers' own with --python."
                )
            files |= {file.as_posix(): Path(str(file.locate())) for file in package.files}
        return cls(
            {name: path for name, path in files.items() if _travels(name) and path.is_file()}
        )

    @classmethod
    def downloaded(
        cls, packages: Iterable[metadata.Distribution], python: str, machine: str, folder: Path
    ) -> "Environment":
        """The same versions, as wheels for a Linux machine that is not like this one."""
        platforms = [f"manylinux_2_{glibc}_{machine}" for glibc in range(28, 16, -1)]
        command = [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"),
            *("--only-binary=:all:", f"--python-version={python}", f"--target={folder}"),
            *(f"--platform={name}" for name in [*platforms, f"manylinux2014_{machine}"]),
            *(f"{package.name}=={package.version}" for package in packages),
        ]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = re.sub(r"//[^/\s]*@", "//", done.stderr.strip().rpartition("\n")[2])
            raise UsageError(f"pip could not get the packages for the workers: {cause}")
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
        return cls(
            {name: path for name, path in files.items() if _travels(name) and path.is_file()}
        )

    def __or__(self, other: "Environment") -> "Environment":
        return Environment({**self.files, **other.files})

    @property
    def is_compiled(self) -> bool:
        return any(name.endswith(_COMPILED) for name in self.files)

    def key(self) -> str:
        """Its name in Storm's blob store, where the suffix chooses how it is unpacked."""
        digest = hashlib.sha256()
        for name, path in sorted(self.files.items()):
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
        return f"rainband-{digest.hexdigest()[:32]}.tar.gz"

    def write(self, archive: IO[bytes]) -> None:
        with (
            gzip.GzipFile(fileobj=archive, mode="wb", compresslevel=1) as compressed,
            tarfile.open(fileobj=compressed, mode="w", dereference=True) as tar,
        ):
            for name, path in sorted(self.files.items()):
                tar.add(path, name, filter=_without_owner)


def packages_needed(modules: Iterable[str], named: Iterable[str]) -> list[metadata.Distribution]:
    """Those that provide these top-level modules, those named, and what they all require."""
    providers = metadata.packages_distributions()
    for requirement in named:
        if not _find(re.split(r"[^\w.-]", requirement)[0]):
            raise UsageError(f"The package {requirement} is not installed here: install it first.")
    pending = [*named, *(name for module in modules for name in providers.get(module, ()))]
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while pending:
        parts = _REQUIREMENT.match(pending.pop())
        package = _find(parts[1]) if parts else None
        # Rainband travels as code, and what is required but absent is for other platforms.
        if (
            not (parts and package)
            or package.name == "rainband"
            or (package.name, parts[2]) in seen
        ):
            continue
        seen.add((package.name, parts[2]))
        found[package.name] = package
        extras = {"", *(parts[2] or "").replace(" ", "").split(",")}
        pending += (
            each for each in package.requires or () if extras & set(_EXTRA.findall(each) or [""])
        )
    return list(found.values())


def _find(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None) if name else None


def _travels(name: str) -> bool:
    # direct_url.json says where a package came from, perhaps with a password.
    return not name.startswith(("..", "bin/")) and not name.endswith((".pyc", "/direct_url.json"))


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode |= 0o444
    return entry
