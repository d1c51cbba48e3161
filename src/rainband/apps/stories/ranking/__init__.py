"""Retains the best events, and ranks, filters and describes them as stories."""
