"""Stage 2 of the detector: indexes the recent posts, and finds each new post's neighbours."""
