"""Keeps the best events, and ranks, selects and describes them as stories."""
