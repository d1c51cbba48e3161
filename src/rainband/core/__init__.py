"""Spouts, bolts, groupings and topologies, and the task runtime that engines host."""
