"""`rainband run`."""

from typing import Any

import click

from rainband.cli.options import (
    UiAddress,
    config_option,
    dead_letters_option,
    state_option,
    ui_options,
    workers_option,
)
from rainband.cli.terminal import ExitStatus


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@workers_option
@state_option
@config_option
@dead_letters_option
@ui_options
def run(file: str, config: dict[str, Any], ui: UiAddress | None, **options: Any) -> ExitStatus:
    """Run a topology or flow on the embedded engine."""
    from rainband import Job
    from rainband.cli.runner import dashboard_config, run_embedded
    from rainband.engines.loader import load_topology

    return run_embedded(
        Job(load_topology(file).topology, config=config | dashboard_config(ui), **options), ui
    )
