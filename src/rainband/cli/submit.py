"""`rainband submit`."""

from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import config_option
from rainband.cli.stats_view import report_dead_letters, show_stats
from rainband.cli.storm_options import storm_options
from rainband.cli.terminal import ExitStatus
from rainband.cli.ui_options import Ui, ui_options

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@click.option("--name", help="Its name on the cluster.  [default: its own]")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="How many worker JVMs.")
@click.option("--state", metavar="URL", help="For a flow, the Redis that keeps its state.")
@click.option("--dead-letters", metavar="URL", help="A file on HDFS.  [default: in Storm's logs]")
@config_option
@click.option(
    "--file", "files", multiple=True, metavar="PATH", help="A file or folder to send along."
)
@click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="An installed package to send that the code does not import by name.",
)
@click.option("--python", metavar="PATH", help="Send no packages: this, on the workers, has them.")
@click.option("--python-version", metavar="3.X", help="The workers', if it differs from yours.")
@click.option("--machine", type=click.Choice(["x86_64", "aarch64"]), help="Likewise.")
@click.option(
    "--timeout",
    type=click.FloatRange(1),
    default=300.0,
    metavar="SECS",
    help="How long it may take to start.  [default: 300]",
)
@click.option("--wait", is_flag=True, help="Stay until it has finished, and then remove it.")
@ui_options
@storm_options()
def submit(
    file: str,
    name: str | None,
    workers: int | None,
    config: dict[str, Any],
    timeout: float,
    wait: bool,
    state: str | None,
    dead_letters: str | None,
    ui: Ui | None,
    cluster: "Cluster",
    **packing: Any,
) -> ExitStatus:
    """Start a topology or flow on a Storm cluster."""
    from rainband.cli.serving_storm import leave_running, run_on, share_dead_letters
    from rainband.engines.storm import Packing

    config |= _given({"topology.name": name, "topology.workers": workers})
    config |= share_dead_letters(dead_letters)
    options: dict[str, Any] = {
        "config": config,
        "packing": Packing(**_given(packing)),
        "timeout": timeout,
    }
    if not wait:
        leave_running(cluster, cluster.submit(file, state=state, **options), ui)
        return ExitStatus.OK
    stats = run_on(cluster, ui, file, state=state, **options)
    show_stats(stats)
    return report_dead_letters(stats, dead_letters)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
