"""Browsers that look at a job's dashboard."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.measure import check
from servers.chromium import launch


def dashboard_address(log: Path, has_ended: Callable[[], bool]) -> str:
    """Wait until the job logs its dashboard's address, and return the address."""
    while not (said := re.search(r"dashboard is at (\S+)\n", log.read_text())):
        check(not has_ended(), f"the command failed:\n{log.read_text()}")
        time.sleep(0.02)
    return said[1]


@contextmanager
def open_pages(address: str, count: int) -> Iterator[list[Page]]:
    """Open pages, each with its own browser context, and so its own process and connections."""
    with sync_playwright() as playwright, launch(playwright) as browser:
        pages = [browser.new_page() for _ in range(count)]
        for page in pages:
            page.goto(address)
        yield pages
