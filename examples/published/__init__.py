"""Vogiatzis's three topologies for first story detection: see docs/published-topologies.md."""
