"""The detector's second part: the recent posts, and each new one's neighbours."""
