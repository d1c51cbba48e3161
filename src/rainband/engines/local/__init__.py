"""The embedded engine, which runs a topology on this machine, in one process or several.

`Job` is the public entry point. Its `JobRunner` drives either one `Engine`, or a
`WorkerSupervisor` whose worker processes each have a `WorkerEngine`.
"""

from rainband.engines.local.job import Job, Report, run

__all__ = ["Job", "Report", "run"]
