"""Flows that go by event time. docs/event-time.md explains their steps."""
