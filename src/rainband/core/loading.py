"""Finds the topology in a user's file."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rainband.core.errors import RainbandError, UsageError
from rainband.core.runtime.diagnosis import Failure
from rainband.core.topology import Topology


def load_topology(target: str) -> type[Topology]:
    """Import `FILE.py`, or `FILE.py:Name` if it defines several topologies."""
    file, colon, name = target.rpartition(".py:")
    module = _import(Path(f"{file}.py" if colon else target))
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Topology) and value is not Topology
    }
    if not found:
        raise UsageError(f"{target} has no topology: define a subclass of rainband.Topology.")
    if colon and name in found:
        return found[name]
    own = {value for value in found.values() if value.__module__ == module.__name__}
    if not colon and len(candidates := own or set(found.values())) == 1:
        return candidates.pop()
    file = f"{file}.py" if colon else target
    raise UsageError(f"Name the topology, as {' or '.join(f'{file}:{key}' for key in found)}.")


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
    try:
        module = import_module(name)
    except RainbandError:
        raise
    except Exception as error:
        raise UsageError(Failure.raised(error).describe(f"Importing {path}")) from error
    if Path(module.__file__ or "").resolve() != file:
        raise UsageError(f"Another module is already called {name!r}: rename {path}.")
    return module
