"""Serves the dashboard of a command's job, and keeps it up for a person who is still reading."""

import html
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainband import Job, Report
from rainband.cli.terminal import ExitStatus, say
from rainband.cli.ui_options import Ui
from rainband.core.blueprint import INPUT_ENDED
from rainband.core.settings import PANELS_OUTLIVE_INPUT

if TYPE_CHECKING:
    from rainband.engines.overview import Monitor

_POLL_SECS = 0.2
_STAYING = "The results are complete. The dashboard stays up until you press Ctrl-C."


def config_for(ui: Ui | None) -> dict[str, Any]:
    """What a job that is meant for `run_job` needs on top of its own config."""
    return {PANELS_OUTLIVE_INPUT: True} if ui and ui.stays else {}


def run_job(
    job: Job, ui: Ui | None, on_end: Callable[[Report], None] = lambda _: None
) -> ExitStatus:
    """Run it, with its dashboard if one is wanted.

    Args:
        on_end: Called once, perhaps on another thread, when the results are written or the job
            has been stopped. The dashboard may stay up after that.
    """
    if not ui:
        on_end(report := job.run())
        return ExitStatus.of(report)
    has_concluded = threading.Event()

    def conclude(*, stays: bool) -> None:
        has_concluded.set()
        on_end(job.report())
        if stays:
            sys.stdout.flush()
            say(_STAYING)

    def is_news(record: logging.LogRecord) -> bool:
        """Once the results are complete, a notice that the job is stopping would mislead."""
        return record.levelno > logging.INFO or not has_concluded.is_set()

    with serving(job.monitor(), ui):
        if not ui.stays:
            return run_job(job, None, on_end)
        for handler in logging.getLogger("rainband").handlers:
            handler.addFilter(is_news)
        with _when(lambda: _has_ended(job.report()), partial(conclude, stays=True)):
            report = job.run()
        if not has_concluded.is_set():
            conclude(stays=not report.stopped)
        if not report.stopped:
            wait_for_ctrl_c()
    return ExitStatus.of(replace(report, stopped=report.stopped and not _has_ended(report)))


@contextmanager
def serving(monitor: "Monitor", ui: Ui) -> Iterator[None]:
    """The token is never printed, nor put on a command line, where other users could read it."""
    from rainband.web import Dashboard

    with Dashboard(monitor, *ui) as dashboard, tempfile.TemporaryDirectory("-rainband") as folder:
        say(f"The dashboard is at {dashboard.address}")
        door, token = Path(folder, "dashboard.html"), Path(folder, "token")
        redirect = f'<meta http-equiv="refresh" content="0;url={html.escape(dashboard.url)}">'
        _write_privately(door, f"<!doctype html><title>Rainband</title>{redirect}")
        if not dashboard.access.is_token_given:
            _write_privately(token, dashboard.access.token)
            say(f"For its controls, open {door.as_uri()} or give the token in {token}")
        if sys.stderr.isatty():
            _open_in_browser(door)
        yield


def wait_for_ctrl_c() -> None:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_POLL_SECS)  # A signal that another thread gets does not cut this short.
    signal.signal(signal.SIGTERM, previous)


def _has_ended(report: Report) -> bool:
    return any(task.get(INPUT_ENDED) for tasks in report.metrics.values() for task in tasks)


@contextmanager
def _when(holds: Callable[[], bool], act: Callable[[], None]) -> Iterator[None]:
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_POLL_SECS):
            if holds():
                act()
                return

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def _write_privately(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text)


def _open_in_browser(page: Path) -> None:
    """Apart, so that it cannot write among the results. With no TERM, it picks no text browser."""
    hidden = ("TERM", "RAINBAND_UI_TOKEN")
    launcher = subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", "-t", page.as_uri()],
        env={name: value for name, value in os.environ.items() if name not in hidden},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=launcher.wait, daemon=True).start()
