"""The webhook sink, which POSTs rows as JSON."""

from rainband.connectors.webhook.sink import write_webhook

__all__ = ["write_webhook"]
