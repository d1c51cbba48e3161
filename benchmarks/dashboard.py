"""What `--ui` costs `rainband stories` at full speed. All rows must agree.

python -m benchmarks.dashboard POSTS

A reader takes every event, as a browser on another machine would. Chromium also draws the page, on
the cores that the job needs: in a new tab, as `--ui` opens it, or in a new window, which costs
Chromium more than the page does.
"""

import hashlib
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import httpx
from playwright.sync_api import Browser, BrowserContext, sync_playwright

from benchmarks.measure import RAINBAND, Cost, check, compare, measure
from benchmarks.viewers import Login, dashboard_login
from servers.chromium import launch

Viewer = Callable[[Login, Future[Cost]], None]


@click.command(help=__doc__)
@click.argument("posts", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=7, help="Each figure is the median of this many.")
def main(posts: Path, rounds: int) -> None:
    digests: set[str] = set()

    def run(viewer: Viewer | None) -> Cost:
        rows, log = folder / "rows.jsonl", folder / "top.errors"
        log.write_text("")
        command = [*RAINBAND, "stories", posts, "--out", rows, *["--ui-address=0"] * bool(viewer)]
        job = pool.submit(measure, command, folder / "top")
        if viewer:
            viewer(dashboard_login(log, job.done), job)
        cost = job.result()
        with rows.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").hexdigest())
        check(len(digests) == 1 and rows.stat().st_size > 0, "--ui gave other rows")
        rows.unlink()
        return cost

    with (
        tempfile.TemporaryDirectory() as name,
        ThreadPoolExecutor(1) as pool,
        sync_playwright() as playwright,
        launch(playwright) as browser,
    ):
        folder = Path(name)
        (window := browser.new_context()).new_page()  # It would close with its last tab.
        measure([*RAINBAND, "stories", "--demo"], folder / "top")  # It compiles the detector.
        viewers: dict[str, Viewer | None] = {
            "Without `--ui`": None,
            "With a reader": _read_events,
            "With a new tab": partial(_look, window),
            "With a new window": partial(_look, browser),
        }
        compare("dashboard", {label: partial(run, it) for label, it in viewers.items()}, rounds)


def _read_events(login: Login, job: Future[Cost]) -> None:
    events, url = bytearray(), f"{login.address}api/events"
    headers = {"Authorization": f"Bearer {login.token}"}
    with (
        suppress(httpx.RemoteProtocolError),  # The job has ended.
        httpx.stream("GET", url, headers=headers, timeout=None, trust_env=False) as reply,
    ):
        for part in reply.iter_raw():
            events += part
    check(b'"name":"stories","data"' in events, "the reader got no stories")


def _look(browser: Browser | BrowserContext, login: Login, job: Future[Cost]) -> None:
    with browser.new_page() as page:
        page.goto(login.url)
        page.wait_for_selector("[data-post]", state="attached")
        job.result()


if __name__ == "__main__":
    main()
