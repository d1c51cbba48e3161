"""Finds the source files and installed packages that must be shipped with a topology."""

import ast
import gzip
import hashlib
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import IO

from rainband.core.errors import UsageError
from rainband.core.extras import is_in_use, optional_requirements_in_use

_CLIENT_ONLY_MODULES = tuple(
    f"rainband.engines.{module}." for module in ("overview", "local.monitor", "storm.monitor")
)
"""Never shipped: they import the compiled msgspec, which would tie a topology to one platform."""
_FOR_FRAMES = ("polars.", "rainband.agg.", "rainband.flow.columns.")
_COLUMN_STEPS = ("rainband.flow.columns.steps", "rainband.flow.columns.map_frames")
_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?[^;]*(?:;(.*))?")
_EXTRA = re.compile(r"""extra\s*==\s*["'](.*?)["']""")
_COMPILED = (".so", ".pyd", ".dylib")


@dataclass
class ImportScanner:
    """Follows import statements transitively, even inside functions, without running any code."""

    files: dict[str, Path] = field(default_factory=dict)
    """The user's and Rainband's source files, by module name."""
    installed: set[str] = field(default_factory=set)
    """The top-level names that belong to installed packages."""
    _seen: set[str] = field(default_factory=set)
    _deferred: set[str] = field(default_factory=set)

    def follow(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            name = pending.pop()
            top = name.partition(".")[0]
            if name in self._seen or top in sys.stdlib_module_names or top in self.installed:
                continue
            self._seen.add(name)
            pending += filter(None, [name.rpartition(".")[0]])
            spec = _find_spec(name)
            if spec is None or not (spec.has_location and spec.origin):
                continue
            file = Path(spec.origin)
            if top != "rainband" and {"site-packages", "dist-packages"} & set(file.parts):
                self.installed.add(top)
            else:
                self.files[name] = file
                found = imported_names(file, spec.parent or "")
                pending += self._needed_by(name, found) if top == "rainband" else found
        # Any source may give frames, so the column steps go wherever Polars goes.
        if "polars" in self.installed or not sys.modules.keys().isdisjoint(_COLUMN_STEPS):
            deferred, self._deferred = self._deferred, set()
            if deferred:
                self.follow(deferred)

    def _needed_by(self, module: str, imported: Iterable[str]) -> Iterator[str]:
        """Yield what one of Rainband's modules needs. Defer what only flows of frames need."""
        is_in_core_api = module == "rainband" or module.startswith("rainband.flow")
        for name in filter(_is_needed, imported):
            # `rainband.flow.columns` itself imports nothing until it is used.
            if (
                is_in_core_api
                and name != "rainband.flow.columns"
                and f"{name}.".startswith(_FOR_FRAMES)
            ):
                self._deferred.add(name)
            else:
                yield name


def imported_names(file: Path, package: str = "") -> Iterator[str]:
    """Yield every dotted name that a file imports. Some are attributes, not modules."""
    try:
        tree = ast.parse(file.read_bytes()) if file.suffix == ".py" else ast.Module([], [])
    except SyntaxError:  # The worker reports it, if the file is ever imported.
        return
    max_level = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= max_level:
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _is_needed(name: str) -> bool:
    return is_in_use(name) and not name.startswith(_CLIENT_ONLY_MODULES)


def _find_spec(name: str) -> ModuleSpec | None:
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec  # type: ignore[no-any-return]
    parent, dot, _ = name.rpartition(".")
    if not dot:
        return None if name in sys.modules else find_spec(name)
    # Not `find_spec`, which would import the parent.
    folders = getattr(_find_spec(parent), "submodule_search_locations", None)
    if not folders:
        return None
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(folders))
    if spec:
        spec.name = name
    return spec


@dataclass(frozen=True)
class Environment:
    """Installed packages, shipped as one archive that is named by its content."""

    files: Mapping[str, Path]
    """Local files, by their path in the archive."""

    @classmethod
    def installed(cls, packages: Iterable[metadata.Distribution]) -> "Environment":
        """Collect the packages' files as they are installed on this machine."""
        files: dict[str, Path] = {}
        for package in packages:
            if package.files is None:
                raise UsageError(
                    f"{package.name} has no record of its files, so it cannot be shipped: "
                    "install it with pip, or use the workers' own with --python."
                )
            files |= {file.as_posix(): Path(str(file.locate())) for file in package.files}
        return cls(_shipped(files))

    @classmethod
    def downloaded(
        cls, packages: Iterable[metadata.Distribution], python: str, machine: str, folder: Path
    ) -> "Environment":
        """Download the same versions as wheels for another Python version or architecture."""
        platforms = [f"manylinux_2_{glibc}_{machine}" for glibc in range(28, 16, -1)]
        command = [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"),
            *("--only-binary=:all:", f"--python-version={python}", f"--target={folder}"),
            *(f"--platform={name}" for name in [*platforms, f"manylinux2014_{machine}"]),
            *(f"{package.name}=={package.version}" for package in packages),
        ]
        if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = re.sub(r"//[^/\s]*@", "//", process.stderr.strip().rpartition("\n")[2])
            raise UsageError(f"pip could not get the packages for the workers: {cause}")
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
        return cls(_shipped(files))

    def __or__(self, other: "Environment") -> "Environment":
        return Environment({**self.files, **other.files})

    @property
    def is_compiled(self) -> bool:
        return any(name.endswith(_COMPILED) for name in self.files)

    def key(self) -> str:
        """Return the archive's key in Storm's blob store. The suffix tells Storm how to unpack."""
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
    """Return the packages that provide `modules` or are `named`, and all their requirements."""
    providers = metadata.packages_distributions()
    for requirement in named:
        if not _find_package(re.split(r"[^\w.-]", requirement)[0]):
            raise UsageError(f"The package {requirement} is not installed here: install it first.")
    pending = [*named, *(name for module in modules for name in providers.get(module, ()))]
    pending += optional_requirements_in_use()
    found: dict[str, metadata.Distribution] = {}
    seen = set()
    while pending:
        parts = _REQUIREMENT.match(pending.pop())
        package = _find_package(parts[1]) if parts else None
        # Rainband is shipped as source. A requirement that is not installed is for other platforms.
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
            line for line in package.requires or () if extras & set(_EXTRA.findall(line) or [""])
        )
    return list(found.values())


def _find_package(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None) if name else None


def _shipped(files: Mapping[str, Path]) -> dict[str, Path]:
    # direct_url.json says where a package came from, perhaps with a password.
    return {
        name: path
        for name, path in files.items()
        if not name.startswith(("..", "bin/"))
        and not name.endswith((".pyc", "/direct_url.json"))
        and path.is_file()
    }


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode |= 0o444
    return entry
