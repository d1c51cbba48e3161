"""Presents stories and alerts in a terminal, an HTML report or the dashboard."""
