"""The dashboard: a small server, and the page that it serves."""

from rainband.web.dashboard import Dashboard, check_address

__all__ = ["Dashboard", "check_address"]
