"""The built-in applications. Each is an algorithm and a short flow or topology."""
