"""`rainband yarn`."""

import click


@click.group(hidden=True)
def yarn() -> None:
    """Run Storm on a YARN cluster."""
