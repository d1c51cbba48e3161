"""Lets a package export names whose modules are imported only when they are first used."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, names_by_module: Mapping[str, str], submodules: Collection[str] = ()
) -> Callable[[str], Any]:
    """Return a `__getattr__` for the package.

    Args:
        names_by_module: Names with spaces between them, by a module's path within the package.
        submodules: Modules that are themselves exported.
    """
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name in submodules:
            return import_module(f"{package}.{name}")
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
