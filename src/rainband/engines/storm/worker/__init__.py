"""One task of a topology, as a shell component of a Storm worker."""
