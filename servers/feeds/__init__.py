"""Fakes of the services that feeds read, on loopback. Each is a context manager.

They follow the services' documented behaviour and faults. None was compared with the real service.
"""

from servers.feeds.jetstream import Jetstream
from servers.feeds.mastodon import Mastodon
from servers.feeds.website import Website
from servers.feeds.wikimedia import EventStreams

__all__ = ["EventStreams", "Jetstream", "Mastodon", "Website"]
