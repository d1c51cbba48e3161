"""Serves the dashboard of a topology that a command sends to a cluster."""

from rainband.cli.serving import serving, wait_for_ctrl_c
from rainband.cli.terminal import say
from rainband.cli.ui_options import Ui
from rainband.engines.storm.cluster import Cluster, Stats


class _Shown(Cluster):
    def __init__(self, cluster: Cluster, ui: Ui) -> None:
        vars(self).update(vars(cluster))
        self._ui = ui

    def await_finish(self, name: str) -> Stats:
        with serving(self.monitor(name), self._ui):
            return super().await_finish(name)


def shown(cluster: Cluster, ui: Ui | None) -> Cluster:
    """Its `run` serves the dashboard for as long as the topology is there."""
    return _Shown(cluster, ui) if ui else cluster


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
