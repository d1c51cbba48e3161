"""The dashboard: a small server, and the page that it serves."""

from rainband.web.dashboard import Dashboard

__all__ = ["Dashboard"]
