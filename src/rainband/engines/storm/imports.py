"""Finds the code that some modules import, even inside functions, without running any of it."""

import ast
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from rainband.core.extras import is_in_use

_MONITORING = tuple(
    f"rainband.engines.{each}." for each in ("overview", "local.monitor", "storm.monitor")
)
"""No worker needs these, and their msgspec would tie a plain topology to one platform."""


@dataclass
class Imports:
    files: dict[str, Path] = field(default_factory=dict)
    """By module name, the user's own code and Rainband's."""
    installed: set[str] = field(default_factory=set)
    """The top-level names that belong to installed packages."""
    _seen: set[str] = field(default_factory=set)

    def follow(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            name = pending.pop()
            top = name.partition(".")[0]
            if name in self._seen or top in sys.stdlib_module_names or top in self.installed:
                continue
            self._seen.add(name)
            pending += filter(None, [name.rpartition(".")[0]])
            spec = _find(name)
            if spec is None or not (spec.has_location and spec.origin):
                continue
            file = Path(spec.origin)
            if top != "rainband" and {"site-packages", "dist-packages"} & set(file.parts):
                self.installed.add(top)
            else:
                self.files[name] = file
                found = imported_names(file, spec.parent or "")
                pending += filter(_is_needed, found) if top == "rainband" else found


def imported_names(file: Path, package: str = "") -> Iterator[str]:
    """Some are not modules, but names inside one."""
    try:
        tree = ast.parse(file.read_bytes()) if file.suffix == ".py" else ast.Module([], [])
    except SyntaxError:  # If it is ever imported, the worker says so.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(
            package
        ):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _is_needed(name: str) -> bool:
    return is_in_use(name) and not name.startswith(_MONITORING)


def _find(name: str) -> ModuleSpec | None:
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec  # type: ignore[no-any-return]
    parent, dot, _ = name.rpartition(".")
    if not dot:
        return None if name in sys.modules else find_spec(name)
    # Not `find_spec`, which would import the parent.
    folders = getattr(_find(parent), "submodule_search_locations", None)
    if not folders:
        return None
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(folders))
    if spec:
        spec.name = name
    return spec
