"""Starts the real browser that the dashboard is tested in."""

import os
import shutil

from playwright.sync_api import Browser, Playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


def launch(playwright: Playwright) -> Browser:
    if not (path := os.environ.get("RAINBAND_CHROMIUM") or shutil.which("chromium")):
        raise RuntimeError("Install Chromium, and put it on the PATH or in RAINBAND_CHROMIUM.")
    return playwright.chromium.launch(executable_path=path, args=_QUIET)
