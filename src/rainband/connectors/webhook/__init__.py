"""Rows as JSON to a URL."""

from rainband.connectors.webhook.sink import write_webhook

__all__ = ["write_webhook"]
