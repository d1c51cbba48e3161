"""A client of WebHDFS. It uses only the standard library, so it adds nothing to a submission."""
