"""Pickles River models, including those that plain pickling would fail on or corrupt."""

import io
import pickle
import sys
from collections import Counter
from types import FunctionType
from typing import Any

from river.feature_extraction import RandomTreesEmbedding
from river.tree.splitter.ebst_splitter import EBSTNode
from river.tree.splitter.exhaustive_splitter import ExhaustiveNode

from rainband.core.errors import UsageError

_LIBRARIES = {"river", "numpy", "scipy", "rainband", *sys.stdlib_module_names} - {"__main__"}
_SIDES = ("_left", "_right")

CodeName = tuple[str, int]


class ModelSerializer:
    """Saves the user's functions and classes by their position in the `template`.

    So they may be lambdas, and it does not matter whether their file is run or imported.
    """

    def __init__(self, template: object) -> None:
        finder = _ModelPickler(content := io.BytesIO(), {}, finds_code=True)
        finder.dump(template)
        self.first, self._names = content.getvalue(), finder.names

    def dump(self, value: object) -> bytes:
        _ModelPickler(content := io.BytesIO(), self._names).dump(value)
        return content.getvalue()

    def load(self, content: bytes) -> Any:
        return _ModelUnpickler(content, {name: code for code, name in self._names.items()}).load()


class _ModelPickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, names: dict[Any, CodeName], *, finds_code: bool = False
    ) -> None:
        super().__init__(file, 5)
        self.names, self._finds_code, self._counts = names, finds_code, Counter[str]()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is EBSTNode or kind is ExhaustiveNode:
            return search_tree, (kind, _flattened(value))
        if kind is RandomTreesEmbedding:
            return kind.__new__, (kind,), value.__getstate__(), None, None, restore_embedding
        if isinstance(value, FunctionType | type):
            if self._finds_code and str(value.__module__).partition(".")[0] not in _LIBRARIES:
                self._counts[value.__qualname__] += 1
                self.names[value] = value.__qualname__, self._counts[value.__qualname__]
            if value in self.names:
                return users_code, self.names[value]
        return NotImplemented


class _ModelUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, code: dict[CodeName, Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._code = code

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda *name: users_code(*name, self._code)) if found is users_code else found


def _flattened(root: Any) -> list[tuple[dict[str, Any], list[str]]]:
    """Return each node's fields and the sides where it has children, in breadth-first order."""
    nodes, flat = [root], []
    for node in nodes:
        sides = [side for side in _SIDES if getattr(node, side) is not None]
        nodes += [getattr(node, side) for side in sides]
        fields = {name: getattr(node, name) for name in node.__slots__ if name not in _SIDES}
        flat.append((fields, sides))
    return flat


# Saved models name the next three functions, so they must keep their names and their module.


def users_code(name: str, number: int, code: dict[CodeName, Any]) -> Any:
    if (name, number) not in code:
        raise UsageError(
            f"The saved model uses {name}, which the flow's model lacks: put it back, or use a "
            "new state."
        )
    return code[name, number]


def search_tree(kind: Any, flat: list[tuple[dict[str, Any], list[str]]]) -> Any:
    """Rebuild a flattened tree. A feature that keeps rising makes one too deep for pickle."""
    nodes = [kind.__new__(kind) for _ in flat]
    children = iter(nodes[1:])
    for node, (fields, sides) in zip(nodes, flat, strict=True):
        links = {side: next(children) if side in sides else None for side in _SIDES}
        for name, value in (fields | links).items():
            setattr(node, name, value)
    return nodes[0]


def restore_embedding(embedding: Any, state: Any) -> None:
    """Restore the embedding, and rebuild its index of leaves, which is by memory address."""
    embedding.__setstate__(state)
    embedding._leaf_indices = [
        {id(leaf): number for number, leaf in enumerate(tree.iter_leaves())}
        for tree in embedding.trees
    ]
