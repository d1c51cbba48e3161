"""Servers for development and tests: real daemons in a sandbox, and fakes of public services."""
