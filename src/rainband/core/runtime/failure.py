"""Describes a failure in the user's terms: their tuple and their lines, not ours."""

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
_PLUMBING = (
    str(_PACKAGE / "core"),
    str(_PACKAGE / "engines"),
    str(_PACKAGE / "flow"),
    str(_PACKAGE / "fs"),
    contextlib.__file__,
    importlib.__file__,
    "<frozen importlib",
)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


@dataclass(frozen=True)
class Failure:
    """An exception, or a call of `fail`. Cheap to make, since an outage makes thousands."""

    error: BaseException | None
    places: tuple[tuple[str, int, str], ...]
    """File, line and function of each call, outermost first."""

    @classmethod
    def raised(cls, error: BaseException) -> "Failure":
        return cls(error, tuple(_place(*step) for step in walk_tb(error.__traceback__)))

    @classmethod
    def declared(cls, caller: FrameType) -> "Failure":
        return cls(None, (_place(caller, caller.f_lineno),))

    @property
    def site(self) -> object:
        """Equal for failures that are one fault."""
        return type(self.error), self.places[-1:]

    @property
    def summary(self) -> str:
        if self.error is None:
            return "fail() was called"
        return f"{type(self.error).__name__}: {self.error}".removesuffix(": ")

    @property
    def user_lines(self) -> str:
        own = [(*place, None) for place in self.places if not place[0].startswith(_PLUMBING)]
        return "".join(StackSummary.from_list(own).format()).rstrip()

    def headline(self, component: str) -> str:
        return f"{component} " + (f"raised {self.summary}" if self.error else "called fail()")

    def describe(self, component: str, tups: Sequence[Tuple] = ()) -> str:
        lines = [self.headline(component)]
        if tups:
            values = ", ".join(map(_brief.repr, tups[0].values))
            others = f" and {len(tups) - 1:,} more" if len(tups) > 1 else ""
            lines.append(f"  on the tuple ({values}) from {tups[0].component!r}{others}")
        return "\n".join([*lines, self.user_lines]).rstrip()


def _place(frame: FrameType, line: int) -> tuple[str, int, str]:
    return frame.f_code.co_filename, line, frame.f_code.co_name
