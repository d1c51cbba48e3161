"""Reads files and pipes for flows, and knows how far it got."""
