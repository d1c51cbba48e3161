"""What a flow shows on its dashboard."""
