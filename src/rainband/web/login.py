"""Hands the dashboard's token to its user, never by a log or a command line, which others see."""

import html
import os
import subprocess
import sys
import threading
from pathlib import Path

TOKEN_VARIABLE = "RAINBAND_UI_TOKEN"


def write_privately(path: Path, text: str) -> Path:
    path.touch(0o600)
    path.write_text(text)
    return path


def write_login_page(folder: Path, url: str) -> Path:
    """Write a private page that redirects to `url`, which has the token."""
    redirect = f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">'
    page = f"<!doctype html><title>Rainband</title>{redirect}"
    return write_privately(folder / "dashboard.html", page)


def open_in_browser(page: Path) -> None:
    """Open the page from a detached process, so that the browser cannot write to our output.

    TERM is unset so that `webbrowser` does not choose a text-mode browser.
    """
    hidden = ("TERM", TOKEN_VARIABLE)
    launcher = subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", "-t", page.as_uri()],
        env={name: value for name, value in os.environ.items() if name not in hidden},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=launcher.wait, daemon=True).start()
