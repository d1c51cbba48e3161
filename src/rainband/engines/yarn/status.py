"""A cluster's status, combined from YARN's application report and the master's own."""

import re
from typing import Self

import msgspec

from rainband.engines.yarn.resource_manager import Application

_STANDARD_ERROR = re.compile(r"Last \d+ bytes of stderr :\n(.*?)(?:\n\[\d{4}-|\Z)", re.DOTALL)
_UNKNOWN_QUEUE = re.compile(r"unknown queue: .*")
_CLUTTER = re.compile(r"^(\s+at |\s+\.\.\. \d|For more detailed|\. Failing the).*", re.MULTILINE)


class SupervisorStatus(msgspec.Struct):
    container: str
    host: str
    ready: bool
    """Whether the Supervisor has joined the Storm cluster."""


class MasterReport(msgspec.Struct):
    """The content of status.json, which Master.java writes."""

    container: str
    attempt: int
    whole: bool
    """Whether every required daemon and exactly the wanted Supervisors are running."""
    wanted: int
    supervisors: list[SupervisorStatus]
    storm: str
    ui: str | None = None
    loss: str | None = None


class Status(msgspec.Struct):
    name: str
    application: str
    queue: str
    state: str
    """starting, running, changing (a daemon is coming or going), stopped or failed."""
    storm: str | None = None
    """The address to give to --storm."""
    ui: str | None = None
    wanted: int | None = None
    supervisors: list[SupervisorStatus] = []
    restarts: int = 0
    """How often the master's container was replaced, and the topologies lost."""
    note: str | None = None
    """Why the cluster is waiting or has ended, or else its last loss of a daemon or container."""

    @classmethod
    def of(cls, application: Application, report: MasterReport | None) -> Self:
        identity = (application.name, application.id, application.queue)
        note = condense_diagnostics(application.diagnostics)
        if application.has_ended:
            state = "failed" if application.final_status == "FAILED" else "stopped"
            return cls(*identity, state, note=note)
        is_current = report and f"/{report.container}/" in application.am_container_logs
        if not (report and is_current and application.state == "RUNNING"):
            return cls(*identity, "starting", note=note)
        return cls(
            *identity,
            "running" if report.whole else "changing",
            report.storm,
            report.ui,
            report.wanted,
            report.supervisors,
            report.attempt - 1,
            condense_diagnostics(report.loss or ""),
        )

    @property
    def has_ended(self) -> bool:
        return self.state in ("stopped", "failed")


def condense_diagnostics(diagnostics: str) -> str | None:
    """Extract a container's own error from YARN's diagnostics, which bury and repeat it."""
    if found := _UNKNOWN_QUEUE.search(diagnostics):
        return f"YARN refused the {found[0]}. Check --queue."
    if (found := _STANDARD_ERROR.search(diagnostics)) and found[1].strip():
        diagnostics = f"{diagnostics.partition('. ')[0].partition(' due to ')[0]}.\n{found[1]}"
    lines = filter(None, map(str.strip, _CLUTTER.sub("", diagnostics).splitlines()))
    return "\n".join(dict.fromkeys(lines)) or None
