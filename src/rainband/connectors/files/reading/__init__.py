"""The file source: reads files and pipes, and tracks each file's offset across rotations."""
