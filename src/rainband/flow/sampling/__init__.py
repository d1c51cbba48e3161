"""Uniform samples of a stream."""
