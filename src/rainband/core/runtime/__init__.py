"""What runs inside a task on any engine: routing, framing, acking and error handling."""
