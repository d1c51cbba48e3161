"""The progress bar that a command shows on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Progress(NamedTuple):
    done: int
    total: int | None
    """None or 0 if the amount of work is unknown."""
    label: str


@contextmanager
def progress_bar(measure: Callable[[], Progress]) -> Iterator[None]:
    """Call `measure` a few times a second and show the result, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def render() -> Table:
        done, total, label = measure()
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(total or None, done, width=40), label)
        return row

    console = Console(stderr=True)
    with Live(console=console, get_renderable=render, transient=True, redirect_stdout=False):
        yield
