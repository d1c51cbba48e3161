"""`rainband run`: runs a user's topology or flow on the embedded engine."""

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
    """Run a topology or flow on this machine.

    FILE.py defines the topology or flow. If it defines several, choose one with :NAME. The job runs
    on the embedded engine, which needs no cluster.
    """
    from rainband import Job
    from rainband.cli.runner import dashboard_config, run_embedded
    from rainband.engines.loader import load_topology

    job = Job(load_topology(file).topology, config=config | dashboard_config(ui), **options)
    return run_embedded(job, ui)
