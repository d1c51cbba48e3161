"""Storm in the containers of a YARN cluster."""
