"""The detector's third part: verdicts, stories, their ranking, and alerts."""
