"""Servers for development and tests: real daemons in a sandbox, and fakes of public services."""

LISTEN_TOKEN = "the-senders-own-secret"
"""What the tests, and the workers of their Storm cluster, have as RAINBAND_LISTEN_TOKEN."""
