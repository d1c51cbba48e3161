"""The dashboard: an HTTP server for a job's `Monitor`, and the page in `static`."""

from rainband.web.dashboard import Dashboard, check_address

__all__ = ["Dashboard", "check_address"]
