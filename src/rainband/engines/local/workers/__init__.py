"""The embedded engine on several processes, which a foreman in the caller's process leads."""
