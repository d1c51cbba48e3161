"""Serves the dashboard of a topology that a command sends to a cluster."""

from typing import Any

from rainband.cli.serving import serving, wait_for_ctrl_c
from rainband.cli.terminal import say
from rainband.cli.ui_options import Ui
from rainband.engines.storm.cluster import Cluster, Stats


def run_on(cluster: Cluster, ui: Ui | None, file: str, **options: Any) -> Stats:
    """As `Cluster.run`, with the dashboard for as long as the topology is there."""
    if ui:
        options["meanwhile"] = lambda name: serving(cluster.monitor(name), ui)
    return cluster.run(file, **options)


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
