"""Speed, as ratios to a peer in one run, with the answers checked."""
