"""Online learning with River."""
