"""`rainband submit`."""

from typing import TYPE_CHECKING, Any

import click

from rainband.cli.run import config_option
from rainband.cli.stats_view import show_stats
from rainband.cli.storm_options import storm_options
from rainband.cli.terminal import ExitStatus, say

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@click.option("--name", help="Its name on the cluster.  [default: that of its class]")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="How many worker JVMs.")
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
    default=300.0,
    metavar="SECS",
    help="How long it may take to start.  [default: 300]",
)
@click.option("--wait", is_flag=True, help="Stay until it has finished, and then remove it.")
@storm_options()
def submit(
    file: str,
    name: str | None,
    workers: int | None,
    config: dict[str, Any],
    timeout: float,
    wait: bool,
    cluster: "Cluster",
    **packing: Any,
) -> ExitStatus:
    """Start a topology on a Storm cluster."""
    from rainband.engines.storm import Packing

    config |= _given({"topology.name": name, "topology.workers": workers})
    name = cluster.submit(file, config=config, packing=Packing(**_given(packing)), timeout=timeout)
    say(f"{name} is running.")
    if not wait:
        return ExitStatus.OK
    stats = cluster.await_finish(name)
    cluster.kill(name, wait=0)
    show_stats(stats)
    has_dead_letters = any(task and task.counts.dead_letters for task in stats.tasks.values())
    return ExitStatus.FAILED if has_dead_letters else ExitStatus.OK


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
