"""Finds events: short-lived groups of posts around terms that burst."""
