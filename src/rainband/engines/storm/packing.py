"""Packages a topology for the workers: its code, its named files and a launcher script."""

import glob
import io
import json
import os
import platform
import re
import shlex
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rainband.core.errors import UsageError
from rainband.core.foreign import ShellCommand
from rainband.core.plan import TopologyPlan
from rainband.engines.loader import LoadedTopology
from rainband.engines.storm import protocol
from rainband.engines.storm.dependencies import (
    Environment,
    ImportScanner,
    imported_names,
    packages_needed,
)
from rainband.fs import local_path

_WORKER = "rainband.engines.storm.worker"
_LAUNCHER = """\
{library_path}export PYTHONPATH="$PWD/{library}"
for python in {candidates}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null </dev/null &&
        exec "$python" -P -m {worker}
done
echo "Rainband {cannot_start} the worker has no Python 3.11 or later as" {candidates} >&2
exit 1
"""


@dataclass(frozen=True)
class Packing:
    """What to ship with a topology's code, and the platform that the workers run on."""

    files: Sequence[str | os.PathLike[str]] = ()
    """Files and folders to send along with the imported code."""
    packages: Sequence[str] = ()
    """Installed packages to send that no import statement names."""
    python: str | None = None
    """An interpreter on the workers that has the packages, so that none are sent."""
    python_version: str = f"{sys.version_info[0]}.{sys.version_info[1]}"
    machine: str = platform.machine() if sys.platform == "linux" else "x86_64"
    """The workers' architecture. Like `python_version`, it matters to compiled packages."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", self.python_version):
            raise UsageError("Give the workers' Python as 3.11, 3.12 or later.")

    @property
    def runtime(self) -> str:
        return f"Python {self.python_version} on linux {self.machine}"


class TopologyBundle(NamedTuple):
    code: io.BytesIO
    """A zip, which Storm calls the topology's jar."""
    environment: Environment
    scripts: dict[str, str]
    """The path on the workers of each shell component's script."""
    shell_import_path: str
    """The PYTHONPATH for shell components that are written in Python."""


def pack(
    loaded: LoadedTopology,
    plan: TopologyPlan,
    modules: Iterable[str],
    config: Mapping[str, Any],
    packing: Packing,
    scratch: Path,
) -> TopologyBundle:
    """Build the bundle. `modules` names the modules that loading the topology imported."""
    scripts = dict(_local_scripts(plan, Path(loaded.module.__file__ or "").parent))
    imports = ImportScanner()
    imports.follow([f"{_WORKER}.__main__", loaded.module.__name__, *modules])
    imports.follow(name for script in scripts.values() for name in imported_names(script))
    environment = _environment(imports.installed, packing, scratch)

    # The project keeps its layout, so paths from the working folder or from __file__ still hold.
    code = {name: file.absolute() for name, file in imports.files.items()}
    library = {name: code.pop(name) for name in list(code) if name.split(".")[0] == "rainband"}
    roots = {_import_root(name, file) for name, file in code.items()}
    files = {*code.values(), *scripts.values(), *_named_files(packing.files)}
    base = Path(os.path.commonpath([Path.cwd(), *roots, *(file.parent for file in files)]))

    def path_on_worker(path: Path) -> str:
        return (protocol.PROJECT_FOLDER / path.relative_to(base)).as_posix()

    in_order = [Path(entry).absolute() for entry in sys.path]
    manifest = protocol.Manifest(
        module=loaded.module.__name__,
        attribute=loaded.attribute,
        config=dict(config),
        import_paths=[
            path_on_worker(root) for root in dict.fromkeys([*in_order, *roots]) if root in roots
        ],
        working_folder=path_on_worker(Path.cwd()),
        built_for=packing.runtime if environment.is_compiled else None,
    )
    entries = {
        path_on_worker(path): path.read_bytes() for file in files for path in _with_kernels(file)
    }
    for name, file in library.items():
        for path in _with_kernels(file):
            inside = protocol.LIBRARY_FOLDER / path.relative_to(_import_root(name, file))
            entries[inside.as_posix()] = path.read_bytes()
    entries[protocol.MANIFEST] = json.dumps(manifest._asdict()).encode()
    entries[protocol.LAUNCHER] = _launcher(packing, plan).encode()
    import_path = ":".join([*manifest.import_paths, f"../{protocol.ENVIRONMENT}"])
    script_paths = {name: path_on_worker(path) for name, path in scripts.items()}
    return TopologyBundle(_zip(entries), environment, script_paths, import_path)


def _with_kernels(file: Path) -> list[Path]:
    """Return a module's file and its Numba cache. A worker on another platform recompiles."""
    pattern = f"__pycache__/{glob.escape(file.stem)}.*.nb[ic]"
    return [file, *(file.parent.glob(pattern) if file.suffix == ".py" else ())]


def _local_scripts(plan: TopologyPlan, folder: Path) -> Iterator[tuple[str, Path]]:
    for node in plan.nodes.values():
        program = getattr(node.spec.component_class, "program", None)
        if isinstance(program, ShellCommand) and not Path(program.script).is_absolute():
            candidates = ((base / program.script).resolve() for base in (folder, Path.cwd()))
            if path := next(filter(Path.is_file, candidates), None):
                yield program.script, path


def _named_files(names: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    for name in names:
        path = local_path(name, "A file to send along").resolve()
        if Path(name).name.startswith(".") and path.is_file():
            raise UsageError(
                f"{name} is a dotfile, and those often hold secrets: rename it to send it."
            )
        if not path.exists():
            raise UsageError(f"There is no file {name} to send: check the path.")
        for file in path.rglob("*") if path.is_dir() else [path]:
            inside = file.relative_to(path).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in inside):
                yield file


def _import_root(module: str, file: Path) -> Path:
    return file.parents[module.count(".") + file.name.startswith("__init__.")]


def _environment(modules: Iterable[str], packing: Packing, scratch: Path) -> Environment:
    packages = [] if packing.python else packages_needed(modules, packing.packages)
    if packing.runtime == protocol.runtime():
        return Environment.installed(packages)
    compiled = [package for package in packages if Environment.installed([package]).is_compiled]
    portable = Environment.installed(package for package in packages if package not in compiled)
    if not compiled:
        return portable
    return portable | Environment.downloaded(
        compiled, packing.python_version, packing.machine, scratch
    )


def _launcher(packing: Packing, plan: TopologyPlan) -> str:
    default_pythons = [f"python{packing.python_version}", "python3"]
    # Storm points this at the system's libraries, which could shadow the interpreter's own.
    is_set_by_user = "LD_LIBRARY_PATH" in (plan.config.get("topology.environment") or {})
    return _LAUNCHER.format(
        library_path="" if is_set_by_user else "unset LD_LIBRARY_PATH\n",
        library=protocol.LIBRARY_FOLDER,
        candidates=shlex.join([packing.python] if packing.python else default_pythons),
        worker=_WORKER,
        cannot_start=protocol.CANNOT_START,
    )


def _zip(entries: Mapping[str, bytes]) -> io.BytesIO:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, entry in sorted(entries.items()):
            archive.writestr(f"resources/{name}", entry)
    return content
