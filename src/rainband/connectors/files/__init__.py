"""Sources and sinks for files, pipes and standard output."""
