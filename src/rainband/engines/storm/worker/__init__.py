"""The Python process that runs one task, as a shell component of a Storm worker."""
