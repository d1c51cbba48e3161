"""`rainband run`."""

from typing import Any

import click

from rainband.cli.options import config_option, dead_letters_option, state_option, workers_option
from rainband.cli.terminal import ExitStatus
from rainband.cli.ui_options import Ui, ui_options


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@workers_option
@state_option
@config_option
@dead_letters_option
@ui_options
def run(file: str, config: dict[str, Any], ui: Ui | None, **options: Any) -> ExitStatus:
    """Run a topology or flow on the embedded engine."""
    from rainband import Job
    from rainband.cli.serving import config_for, run_job
    from rainband.core.loading import load_topology

    return run_job(Job(load_topology(file).topology, config=config | config_for(ui), **options), ui)
