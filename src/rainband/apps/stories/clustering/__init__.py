"""Stage 3 of the detector: scores novelty, groups posts into stories and events, and alerts."""
