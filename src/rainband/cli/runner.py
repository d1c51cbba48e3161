"""Serves the dashboard of a topology that a command sends to a cluster."""

import html
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainband import Job, Report
from rainband.cli.options import UiAddress
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.errors import UsageError
from rainband.core.runtime.dead_letters import DEAD_LETTERS_URL
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.core.terminal import count_of
from rainband.core.topology import INPUT_ENDED_METRIC
from rainband.engines.dead_letter_file import prepare_dead_letter_file
from rainband.engines.storm.cluster import Cluster
from rainband.engines.storm.status import TopologyStats
from rainband.fs.hdfs.urls import is_url

if TYPE_CHECKING:
    from rainband.engines.overview import Monitor
    from rainband.engines.storm.status import TopologyStats

_POLL_SECS = 0.2
_STAYS_OPEN_NOTICE = "The results are complete. The dashboard stays up until you press Ctrl-C."


def dashboard_config(ui: UiAddress | None) -> dict[str, Any]:
    """What a job that is meant for `run_embedded` needs on top of its own config."""
    return {PANELS_OUTLIVE_INPUT: True} if ui and ui.stays else {}


def run_embedded(
    job: Job, ui: UiAddress | None, on_end: Callable[[Report], None] = lambda _: None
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
            print_stderr(_STAYS_OPEN_NOTICE)

    def is_news(record: logging.LogRecord) -> bool:
        """Once the results are complete, a notice that the job is stopping would mislead."""
        return record.levelno > logging.INFO or not has_concluded.is_set()

    with _serve_dashboard(job.monitor(), ui):
        if not ui.stays:
            return run_embedded(job, None, on_end)
        for handler in logging.getLogger("rainband").handlers:
            handler.addFilter(is_news)
        with _call_when(lambda: _has_input_ended(job.report()), partial(conclude, stays=True)):
            report = job.run()
        if not has_concluded.is_set():
            conclude(stays=not report.stopped)
        if not report.stopped:
            _wait_for_ctrl_c()
    return ExitStatus.of(replace(report, stopped=report.stopped and not _has_input_ended(report)))


@contextmanager
def _serve_dashboard(monitor: "Monitor", ui: UiAddress) -> Iterator[None]:
    """The token is never printed, nor put on a command line, where other users could read it."""
    from rainband.web import Dashboard

    with Dashboard(monitor, *ui) as dashboard, tempfile.TemporaryDirectory("-rainband") as folder:
        print_stderr(f"The dashboard is at {dashboard.address}")
        door, token = Path(folder, "dashboard.html"), Path(folder, "token")
        redirect = f'<meta http-equiv="refresh" content="0;url={html.escape(dashboard.url)}">'
        _write_privately(door, f"<!doctype html><title>Rainband</title>{redirect}")
        if not dashboard.access.is_token_given:
            _write_privately(token, dashboard.access.token)
            print_stderr(f"For its controls, open {door.as_uri()} or give the token in {token}")
        if sys.stderr.isatty():
            _open_in_browser(door)
        yield


def _wait_for_ctrl_c() -> None:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_POLL_SECS)  # A signal that another thread gets does not cut this short.
    signal.signal(signal.SIGTERM, previous)


def _has_input_ended(report: Report) -> bool:
    return any(task.get(INPUT_ENDED_METRIC) for tasks in report.metrics.values() for task in tasks)


@contextmanager
def _call_when(holds: Callable[[], bool], act: Callable[[], None]) -> Iterator[None]:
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


def run_on_storm(
    cluster: Cluster, ui: UiAddress | None, file: str, **options: Any
) -> TopologyStats:
    """As `Cluster.run`, with the dashboard for as long as the topology is there."""
    if ui:
        options["meanwhile"] = lambda name: _serve_dashboard(cluster.monitor(name), ui)
    return cluster.run(file, **options)


def dead_letter_config(url: str | None) -> dict[str, str]:
    """The config that has all workers add their dead letters to one file."""
    if url and not is_url(url):
        raise UsageError("A cluster cannot write to this machine: give --dead-letters an HDFS URL.")
    return {DEAD_LETTERS_URL: str(prepare_dead_letter_file(url))} if url else {}


def leave_running(cluster: Cluster, name: str, ui: UiAddress | None) -> None:
    """For a topology that has just been submitted, and that the command does not wait for."""
    print_stderr(f"{name} is running.")
    if ui and ui.stays:
        serve_until_ctrl_c(cluster, name, ui)
    elif ui:
        print_stderr(f"For its dashboard, run: rainband ui --storm HOST:PORT {name}")


def serve_until_ctrl_c(cluster: Cluster, name: str, ui: UiAddress) -> None:
    with _serve_dashboard(cluster.monitor(name), ui):
        print_stderr(f"Ctrl-C ends the dashboard, and leaves {name} running.")
        _wait_for_ctrl_c()


def report_dead_letters(stats: "TopologyStats", shared_file: str | None = None) -> ExitStatus:
    counts = Counter[str]()
    for executor in stats.info.executors:
        for task in filter(None, map(stats.tasks.get, executor.tasks)):
            if letters := task.counts.dead_letters:
                host, port = executor.worker
                file = f"workers-artifacts/{stats.summary.id}/{port}/dead-letters-{task.task}.jsonl"
                counts[shared_file or f"Storm's logs on {host}: {file}"] += letters
    for place, letters in counts.items():
        print_stderr(f"{count_of(letters, 'dead letter')} in {place}")
    return ExitStatus.FAILED if counts else ExitStatus.OK
