"""Serves the dashboard of a topology that a command sends to a cluster."""

from typing import Any

from rainband.cli.serving import serving, wait_for_ctrl_c
from rainband.cli.terminal import say
from rainband.cli.ui_options import Ui
from rainband.core.errors import UsageError
from rainband.core.hdfs.urls import is_url
from rainband.core.runtime.dead_letters import SHARED_FILE
from rainband.engines.letter_file import dead_letter_file
from rainband.engines.storm.cluster import Cluster, Stats


def run_on(cluster: Cluster, ui: Ui | None, file: str, **options: Any) -> Stats:
    """As `Cluster.run`, with the dashboard for as long as the topology is there."""
    if ui:
        options["meanwhile"] = lambda name: serving(cluster.monitor(name), ui)
    return cluster.run(file, **options)


def share_dead_letters(url: str | None) -> dict[str, str]:
    """The config that has all workers add their dead letters to one file."""
    if url and not is_url(url):
        raise UsageError("A cluster cannot write to this machine: give --dead-letters an HDFS URL.")
    return {SHARED_FILE: str(dead_letter_file(url))} if url else {}


def leave_running(cluster: Cluster, name: str, ui: Ui | None) -> None:
    """For a topology that has just been submitted, and that the command does not wait for."""
    say(f"{name} is running.")
    if ui and ui.stays:
        serve_until_ctrl_c(cluster, name, ui)
    elif ui:
        say(f"For its dashboard, run: rainband ui --storm HOST:PORT {name}")


def serve_until_ctrl_c(cluster: Cluster, name: str, ui: Ui) -> None:
    with serving(cluster.monitor(name), ui):
        say(f"Ctrl-C ends the dashboard, and leaves {name} running.")
        wait_for_ctrl_c()
