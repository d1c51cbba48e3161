"""Engines move frames between tasks, report acks and failures, and send ticks."""
