"""A progress bar, for when standard error is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rainband.connectors.posts import PostReader


@contextmanager
def showing_progress(reader: PostReader, posts_done: Callable[[], int]) -> Iterator[None]:
    files = [source for source in reader.sources if not source.is_pipe]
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
        done, total = posts_done(), reader.total
        label = f"{done:,} posts"
        if total is None and files:
            done, total = sum(source.bytes_read for source in files), total_bytes
            label = "Reading"
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(total or None, done, width=40), label)
        return row

    console = Console(stderr=True)
    with Live(console=console, get_renderable=line, transient=True, redirect_stdout=False):
        yield
