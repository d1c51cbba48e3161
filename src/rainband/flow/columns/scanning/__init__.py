"""The compiled scanner, which parses long inputs of flat JSON or unquoted CSV in one pass."""
