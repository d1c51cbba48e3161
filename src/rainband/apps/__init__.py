"""Finished applications: an algorithm and a short topology each."""
