"""The speed of the method `semantic` with a full window.

The first posts fill the window, with their own words but random embeddings, and the next are timed.
Their times are left out, so that none expires.
"""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from benchmarks.measure import check
from benchmarks.tables import show_table
from rainband.apps.stories.indexing.index import Index
from rainband.apps.stories.indexing.search import NEIGHBOURS, neighbours_of
from rainband.apps.stories.judging.judge import Judge
from rainband.apps.stories.methods import MODEL, WINDOW
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.support.later import usual_threads
from rainband.apps.stories.words.scribe import Scribe
from rainband.connectors.posts import Event, Post, PostReader
from rainband.connectors.posts.page import Page

PAGE_POSTS = 256
"""About what a flow settles on, at this speed."""


@click.command(help=__doc__)
@click.argument("posts", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default=MODEL)
@click.option("--window", default=WINDOW)
@click.option("--timed", default=10_000, help="How many posts are timed.")
@click.option("--threads", default=usual_threads())
def main(posts: list[Path], model: str, window: int, timed: int, threads: int) -> None:
    settings = Settings("semantic", window, model=model)
    scribe, index, judge = Scribe(settings, threads), Index(settings), Judge(settings)
    stream = (replace(post, time=None) for post in PostReader(*posts) if isinstance(post, Post))
    assert scribe.embedder
    _fill(index, judge, _pages(stream, window), scribe.embedder.dimensions)
    warm_up, *pages = _pages(stream, PAGE_POSTS + timed)
    list(judge.judge([index.search(scribe.note(warm_up), threads)], threads))

    before, began, cpu_began = judge.posts, time.perf_counter(), time.process_time()
    list(judge.judge([index.search(scribe.note(page), threads) for page in pages], threads))
    secs, cpu_secs = time.perf_counter() - began, time.process_time() - cpu_began
    check(before >= window and judge.posts - before == timed, "too few distinct posts")
    row = {
        "Posts that are timed": f"`{posts[-1].name.partition('.')[0]}`",
        "Window": f"{window:,}",
        "Threads": threads,
        "Posts/s": f"{timed / secs:,.0f}",
        "CPU ms a post": f"{1000 * cpu_secs / timed:.1f}",
    }
    show_table("semantic", [row])


def _pages(stream: Iterator[Event], count: int) -> Iterator[Page]:
    wanted = islice(stream, count)
    while events := list(islice(wanted, PAGE_POSTS)):
        yield Page(events)


def _fill(index: Index, judge: Judge, pages: Iterator[Page], dimensions: int) -> None:
    """Add the posts without running the model or searching."""
    scribe, random = Scribe(Settings()), np.random.default_rng(0)
    for page in pages:
        _, arrivals, wording = scribe.note(page)
        embeddings = random.integers(-11, 12, (len(page.events), dimensions), np.int8)
        admitted, vectors, _ = index.add(arrivals, wording.result()._replace(embeddings=embeddings))
        no_matches = np.zeros((len(admitted.places), NEIGHBOURS), np.int64)
        judge.file(page, admitted, vectors, neighbours_of(no_matches, 0), sensitivity=1)


if __name__ == "__main__":
    main()
