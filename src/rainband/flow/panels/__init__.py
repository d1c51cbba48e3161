"""The panels that a flow shows on its dashboard."""
