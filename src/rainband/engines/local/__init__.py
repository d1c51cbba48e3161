"""The embedded engine: a whole topology in this process."""

from rainband.engines.local.job import Job, Report, run

__all__ = ["Job", "Report", "run"]
