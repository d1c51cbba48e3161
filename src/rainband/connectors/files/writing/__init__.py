"""The sinks that write files and standard output."""
