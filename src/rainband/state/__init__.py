"""Where flows keep their state."""
