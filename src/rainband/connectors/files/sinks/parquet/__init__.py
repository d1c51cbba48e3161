"""The Parquet sinks. Importing or creating one does not import Polars, which is slow to load."""
