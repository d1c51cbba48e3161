"""Writes rows to files and to standard output."""
