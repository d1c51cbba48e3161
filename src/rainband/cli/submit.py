"""`rainband submit`."""

from typing import TYPE_CHECKING, Any

import click

from rainband.cli.run import config_option
from rainband.cli.stats_view import show_stats
from rainband.cli.storm_options import storm_options
from rainband.cli.terminal import ExitStatus, count_of, say
from rainband.core.errors import ComponentError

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
    type=click.FloatRange(1),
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
    try:
        stats = cluster.await_finish(name)
    except ComponentError:
        cluster.kill(name, wait=0)
        raise
    except KeyboardInterrupt:
        say(f"{name} is still running: remove it with rainband kill {name}.")
        raise
    cluster.kill(name, wait=0)
    show_stats(stats._replace(summary=stats.summary._replace(status="finished")))
    status = ExitStatus.OK
    for executor in stats.info.executors:
        for task in filter(None, map(stats.tasks.get, executor.tasks)):
            if letters := task.counts.dead_letters:
                status = ExitStatus.FAILED
                host, port = executor.worker
                file = f"workers-artifacts/{stats.summary.id}/{port}/dead-letters-{task.task}.jsonl"
                say(f"{count_of(letters, 'dead letter')} in Storm's logs on {host}: {file}")
    return status


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
