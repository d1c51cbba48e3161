"""`rainband sample`."""

import click


@click.command(hidden=True)
def sample() -> None:
    raise click.UsageError("This command is not built yet.")
