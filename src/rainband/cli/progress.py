"""A progress bar, for when standard error is a terminal."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rainband.connectors.files.sources import Source


@contextmanager
def showing_progress(
    inputs: Sequence[Source], metrics: Callable[[], Mapping[str, Any]]
) -> Iterator[None]:
    """`metrics` gives those of the stories flow."""
    files = [source for source in inputs if not source.is_pipe]
    # Rows that stream to the same terminal would tear the bar.
    if not sys.stderr.isatty() or (sys.stdout.isatty() and not files):
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    total_bytes = sum(source.size for source in files)

    def line() -> Table:
        reading = (known := metrics()).get("files", {})
        done, total = reading.get("events read", 0), reading.get("events")
        label = f"{known.get('posts', 0):,} posts"
        if total is None and files:
            done, total, label = reading.get("bytes read", 0), total_bytes, "Reading"
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(total or None, done, width=40), label)
        return row

    console = Console(stderr=True)
    with Live(console=console, get_renderable=line, transient=True, redirect_stdout=False):
        yield
