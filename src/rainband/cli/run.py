"""`rainband run`."""

from typing import Any

import click

import rainband
from rainband.cli.options import config_option, dead_letters_option, state_option, workers_option
from rainband.cli.terminal import ExitStatus
from rainband.core.loading import load_topology


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@workers_option
@state_option
@config_option
@dead_letters_option
def run(file: str, **options: Any) -> ExitStatus:
    """Run a topology or flow on the embedded engine."""
    return ExitStatus.of(rainband.run(load_topology(file).topology, **options))
