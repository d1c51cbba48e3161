"""Imports a user's file and finds the topology or flow in it."""

import re
import sys
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.core.runtime.failure import Failure
from rainband.core.topology import Runnable, Topology, TopologyFactory
from rainband.fs import local_path

_STREAMPARSE_MODULE = re.compile(r"streamparse|pystorm|rainband\.(bolt|spout|component|dsl|storm)")
_is_loading = ContextVar("is_loading", default=False)


class LoadedTopology(NamedTuple):
    topology: Runnable
    module: ModuleType
    attribute: str


def load_topology(target: str) -> LoadedTopology:
    """Load the topology in `FILE.py`, or in `FILE.py:Name` if the file defines several."""
    file, colon, name = target.rpartition(".py:")
    file = f"{file}.py" if colon else target
    module = _import(local_path(file, "A topology's code"))
    found: dict[str, Runnable] = {
        key: value for key, value in vars(module).items() if _is_runnable(value)
    }
    if not found:
        raise UsageError(
            f"{target} has no topology: define a subclass of rainband.Topology, or assign a "
            "rainband.Flow to a name."
        )
    own = {
        value: key
        for key, value in found.items()
        if isinstance(value, TopologyFactory) or value.__module__ == module.__name__
    }
    if not colon and len(candidates := list(own.values() or found)) == 1:
        return LoadedTopology(found[candidates[0]], module, candidates[0])
    if colon and name in found:
        return LoadedTopology(found[name], module, name)
    raise UsageError(f"Name the topology, as {' or '.join(f'{file}:{key}' for key in found)}.")


def import_topology_module(name: str) -> ModuleType:
    token = _is_loading.set(True)
    try:
        return import_module(name)
    finally:
        _is_loading.reset(token)


def refuse_while_loading() -> None:
    if _is_loading.get():
        raise UsageError(
            'The file runs its topology on import: put that call under if __name__ == "__main__".'
        )


def _is_runnable(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, Topology) and value is not Topology
    return isinstance(value, TopologyFactory)


def _import(path: Path) -> ModuleType:
    """Import a file under its real name, so that its classes can be pickled."""
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"{path} is not a Python file: give the path of one that has a topology.")
    file = path.resolve()
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    if "." in file.stem or name in sys.stdlib_module_names:
        raise UsageError(f"Python cannot safely import a file named {file.name}: rename it.")
    sys.path[:0] = [str(root), str(Path.cwd())]
    if file.parent.name == "topologies":  # A streamparse project, whose components are in src/.
        sys.path.insert(1, str(file.parents[1] / "src"))
    try:
        module = import_topology_module(name)
    except RainbandError:
        raise
    except Exception as error:
        message = Failure.raised(error).describe(f"Importing {path}")
        if isinstance(error, ImportError) and _STREAMPARSE_MODULE.fullmatch(error.name or ""):
            message += "\nImport streamparse's classes from the top: from rainband import Bolt."
        raise UsageError(message) from error
    if Path(module.__file__ or "").resolve() != file:
        raise UsageError(f"Another module is already called {name!r}: rename {path}.")
    return module
