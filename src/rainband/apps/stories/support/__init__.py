"""What the kernels and their callers are built from."""
