"""Describes a failure in the user's terms: their tuple and their code, without our frames."""

import contextlib
import importlib
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from traceback import StackSummary, walk_tb
from types import FrameType

from rainband.core.streams import Tuple

_PACKAGE = Path(__file__).parents[2]
_INTERNAL_PATHS = (
    str(_PACKAGE / "core"),
    str(_PACKAGE / "engines"),
    str(_PACKAGE / "flow"),
    str(_PACKAGE / "fs"),
    contextlib.__file__,
    importlib.__file__,
    "<frozen importlib",
)

_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 200


@dataclass(frozen=True)
class Failure:
    """An exception, or a call to `fail`. Cheap to create, since an outage causes thousands."""

    error: BaseException | None
    stack: tuple[tuple[str, int, str], ...]
    """File, line and function of each call, outermost first."""

    @classmethod
    def raised(cls, error: BaseException) -> "Failure":
        return cls(error, tuple(_stack_entry(*step) for step in walk_tb(error.__traceback__)))

    @classmethod
    def declared(cls, caller: FrameType) -> "Failure":
        return cls(None, (_stack_entry(caller, caller.f_lineno),))

    @property
    def site(self) -> object:
        """A key that is equal for failures with the same exception type and line."""
        return type(self.error), self.stack[-1:]

    @property
    def summary(self) -> str:
        if self.error is None:
            return "fail() was called"
        return f"{type(self.error).__name__}: {self.error}".removesuffix(": ")

    @property
    def user_lines(self) -> str:
        user_stack = [
            (*entry, None) for entry in self.stack if not entry[0].startswith(_INTERNAL_PATHS)
        ]
        return "".join(StackSummary.from_list(user_stack).format()).rstrip()

    def headline(self, component: str) -> str:
        return f"{component} " + (f"raised {self.summary}" if self.error else "called fail()")

    def describe(self, component: str, tups: Sequence[Tuple] = ()) -> str:
        lines = [self.headline(component)]
        if tups:
            values = ", ".join(map(_short_repr.repr, tups[0].values))
            others = f" and {len(tups) - 1:,} more" if len(tups) > 1 else ""
            lines.append(f"  on the tuple ({values}) from {tups[0].component!r}{others}")
        return "\n".join([*lines, self.user_lines]).rstrip()


def _stack_entry(frame: FrameType, line: int) -> tuple[str, int, str]:
    return frame.f_code.co_filename, line, frame.f_code.co_name
