"""Real servers for development and tests."""
