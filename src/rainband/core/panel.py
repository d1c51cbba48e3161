"""What a job adds to its dashboard."""

from typing import NamedTuple

KINDS = ("table", "line", "counter", "stories", "posts")


class Panel(NamedTuple):
    """The dashboard fills it by calling a function: with "" for what it shows by default."""

    name: str
    title: str
    kind: str
    """How the page draws it: one of `KINDS`."""
    function: str
    every_secs: float
    """How often it is asked for, while anyone is looking."""
