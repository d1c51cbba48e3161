"""A WebHDFS client. It uses only the standard library, so it adds nothing to a submission."""
