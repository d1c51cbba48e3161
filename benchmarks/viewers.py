"""Browsers that look at a job's dashboard."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from playwright.sync_api import Page, sync_playwright

from benchmarks.measure import check
from servers.chromium import launch


class Login(NamedTuple):
    address: str
    token: str

    @property
    def url(self) -> str:
        return f"{self.address}#token={quote(self.token, safe='')}"


def dashboard_login(log: Path, has_ended: Callable[[], bool]) -> Login:
    """Wait until the job logs its dashboard's address, and return that with the token."""
    token = os.environ.get("RAINBAND_UI_TOKEN")
    pattern = r"dashboard is at (\S+)\n" + ("" if token else r"(?s:.*?)the token in (.+)\n")
    while not (said := re.search(pattern, log.read_text())):
        check(not has_ended(), f"the command failed:\n{log.read_text()}")
        time.sleep(0.02)
    return Login(said[1], token or Path(said[2]).read_text())


@contextmanager
def open_pages(login: Login, count: int) -> Iterator[list[Page]]:
    """Open pages, each with its own browser context, and so its own process and connections."""
    with sync_playwright() as playwright, launch(playwright) as browser:
        pages = [browser.new_page() for _ in range(count)]
        for page in pages:
            page.goto(login.url)
        yield pages
