"""Runs a command's job, embedded or on Storm, and serves the job's dashboard."""

import logging
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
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
from rainband.fs import is_url

if TYPE_CHECKING:
    from rainband.engines.overview import Monitor
    from rainband.engines.storm.cluster import Cluster
    from rainband.engines.storm.status import TopologyStats

_POLL_SECS = 0.2
_STAYS_OPEN_NOTICE = "The results are complete. The dashboard stays up until you press Ctrl-C."


def run_embedded(
    job: Job, ui: UiAddress | None, on_end: Callable[[Report], None] = lambda _: None
) -> ExitStatus:
    """Run the job on this machine, with a dashboard if `ui` is given.

    Args:
        on_end: Called once, possibly on another thread, when the results are written or the job
            has been stopped. The dashboard may stay open after that.
    """
    if not ui:
        on_end(report := job.run())
        return _exit_status(job, report)
    has_finished = threading.Event()

    def finish(*, stays_open: bool) -> None:
        has_finished.set()
        on_end(job.report())
        if stays_open:
            sys.stdout.flush()
            print_stderr(_STAYS_OPEN_NOTICE)

    def should_log(record: logging.LogRecord) -> bool:
        """Once the results are complete, a notice that the job is stopping would mislead."""
        return record.levelno > logging.INFO or not has_finished.is_set()

    with _serve_dashboard(job.monitor(), ui):
        if not ui.stays_open:
            return run_embedded(job, None, on_end)
        for handler in logging.getLogger("rainband").handlers:
            handler.addFilter(should_log)
        with _call_when(lambda: _has_input_ended(job.report()), partial(finish, stays_open=True)):
            report = job.run()
        stays_open = not (report.stopped or job.stop_signal)
        if not has_finished.is_set():
            finish(stays_open=stays_open)
        if stays_open:
            _wait_for_ctrl_c()
    is_stopped = report.stopped and not _has_input_ended(report)
    return _exit_status(job, replace(report, stopped=is_stopped))


def _exit_status(job: Job, report: Report) -> ExitStatus:
    """SIGTERM is the normal end of a service. A batch job that it cuts short has not succeeded."""
    if not (report.stopped and job.stop_signal == signal.SIGTERM):
        return ExitStatus.of(report)
    is_cut_short = report.is_cut_short and not _has_input_ended(report)
    return ExitStatus.TERMINATED if is_cut_short else ExitStatus.OK


def dashboard_config(ui: UiAddress | None) -> dict[str, Any]:
    """Return the extra config that a job needs for `run_embedded` to keep its dashboard open."""
    return {PANELS_OUTLIVE_INPUT: True} if ui and ui.stays_open else {}


def run_on_storm(
    cluster: "Cluster", ui: UiAddress | None, file: str, **options: Any
) -> "TopologyStats":
    """Call `Cluster.run`, with a dashboard while the topology runs if `ui` is given."""
    if ui:
        options["meanwhile"] = lambda name: _serve_dashboard(cluster.monitor(name), ui)
    return cluster.run(file, **options)


def leave_running(cluster: "Cluster", name: str, ui: UiAddress | None) -> None:
    """Report a submitted topology that the command does not wait for, and offer its dashboard."""
    print_stderr(f"{name} is running.")
    if ui and ui.stays_open:
        serve_until_ctrl_c(cluster, name, ui)
    elif ui:
        print_stderr(f"For its dashboard, run: rainband ui --storm HOST:PORT {name}")


def serve_until_ctrl_c(cluster: "Cluster", name: str, ui: UiAddress) -> None:
    with _serve_dashboard(cluster.monitor(name), ui):
        print_stderr(f"Press Ctrl-C to close the dashboard. {name} will keep running.")
        _wait_for_ctrl_c()


def dead_letter_config(url: str | None) -> dict[str, str]:
    """Return the config that makes all Storm workers append their dead letters to one file."""
    if url and not is_url(url):
        raise UsageError("A cluster cannot write to this machine: give --dead-letters a URL.")
    return {DEAD_LETTERS_URL: str(prepare_dead_letter_file(url))} if url else {}


def report_dead_letters(stats: "TopologyStats", shared_file: str | None = None) -> ExitStatus:
    """Print where a Storm job's dead letters are, and return FAILED if there are any."""
    counts = Counter[str]()
    for executor in stats.info.executors:
        for task in filter(None, map(stats.tasks.get, executor.tasks)):
            if count := task.counts.dead_letters:
                host, port = executor.worker
                file = f"workers-artifacts/{stats.summary.id}/{port}/dead-letters-{task.task}.jsonl"
                counts[shared_file or f"Storm's logs on {host}: {file}"] += count
    for location, count in counts.items():
        print_stderr(f"{count_of(count, 'dead letter')} in {location}")
    return ExitStatus.FAILED if counts else ExitStatus.OK


@contextmanager
def _serve_dashboard(monitor: "Monitor", ui: UiAddress) -> Iterator[None]:
    """Serve the dashboard, and open it in a browser if standard error is a terminal."""
    from rainband.web import Dashboard

    with Dashboard(monitor, *ui) as dashboard:
        print_stderr(f"The dashboard is at {dashboard.address}")
        if dashboard.token_file:
            page = dashboard.login_page.as_uri()
            print_stderr(f"To sign in, open {page} or enter the token in {dashboard.token_file}")
        if sys.stderr.isatty():
            dashboard.open_in_browser()
        yield


def _wait_for_ctrl_c() -> None:
    """End on the signals that stop a job, even if the command began with them ignored."""
    signals = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in signals}
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(_POLL_SECS)  # Poll: a signal sent to another thread cannot end a sleep.
    for number, handler in previous.items():
        signal.signal(number, handler)


def _has_input_ended(report: Report) -> bool:
    return any(task.get(INPUT_ENDED_METRIC) for tasks in report.metrics.values() for task in tasks)


@contextmanager
def _call_when(condition: Callable[[], bool], action: Callable[[], None]) -> Iterator[None]:
    """While the block runs, poll `condition` on a thread, and call `action` once if it holds."""
    cancelled = threading.Event()

    def watch() -> None:
        while not cancelled.wait(_POLL_SECS):
            if condition():
                action()
                return

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        cancelled.set()
        watcher.join()
