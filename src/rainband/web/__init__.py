"""The dashboard: a small server, and the page that it serves."""
