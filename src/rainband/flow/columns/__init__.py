"""The steps that work on Polars frames. Nothing outside imports this package until it is used."""
