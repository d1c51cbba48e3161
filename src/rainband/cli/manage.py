"""`rainband list`, `stats`, `kill`, `activate`, `deactivate` and `rebalance`."""

import json
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from rainband.cli.stats_view import as_json, show_stats
from rainband.cli.storm_options import storm_options
from rainband.cli.terminal import say
from rainband.core.printing import show_table

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster

json_option = click.option("--json", "wants_json", is_flag=True, help="Print JSON.")


@click.command("list")
@json_option
@storm_options()
def list_(wants_json: bool, cluster: "Cluster") -> None:
    """List a Storm cluster's topologies."""
    topologies = cluster.topologies()
    if wants_json:
        print(json.dumps([each._asdict() for each in topologies]))
    elif topologies:
        rows = [
            (each.name, each.status.lower(), each.workers, timedelta(seconds=each.uptime_secs))
            for each in topologies
        ]
        show_table(["Name", "Status", "Workers", "Uptime"], rows)
    else:
        say("No topology is running.")


@click.command()
@click.argument("name")
@json_option
@storm_options()
def stats(name: str, wants_json: bool, cluster: "Cluster") -> None:
    """Show a topology's tuple counts and latest errors on Storm."""
    if wants_json:
        print(json.dumps(as_json(cluster.stats(name))))
    else:
        show_stats(cluster.stats(name))


@click.command()
@click.argument("name")
@click.option(
    "--wait",
    type=click.FloatRange(0),
    metavar="SECS",
    help="The longest that its tuples get to settle.  [default: the message timeout]",
)
@storm_options()
def kill(name: str, wait: float | None, cluster: "Cluster") -> None:
    """Drain a topology and remove it from Storm."""
    cluster.kill(name, wait)
    say(f"{name} is gone.")


@click.command()
@click.argument("name")
@storm_options()
def activate(name: str, cluster: "Cluster") -> None:
    """Resume a topology's spouts on Storm."""
    cluster.activate(name)
    say(f"{name} is active.")


@click.command()
@click.argument("name")
@storm_options()
def deactivate(name: str, cluster: "Cluster") -> None:
    """Pause a topology's spouts on Storm."""
    cluster.deactivate(name)
    say(f"{name} is paused. Its workers may take some seconds to notice.")


def _parse_executors(_: object, __: object, options: tuple[str, ...]) -> dict[str, int]:
    pairs = [option.rpartition("=")[::2] for option in options]
    if not all(name and count.isdecimal() and int(count) for name, count in pairs):
        raise click.BadParameter("write a component and a number, as in words=2.")
    return {name: int(count) for name, count in pairs}


@click.command()
@click.argument("name")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="How many worker JVMs.")
@click.option(
    "--executors",
    multiple=True,
    metavar="COMPONENT=N",
    callback=_parse_executors,
    help="How many of Storm's threads serve a component's tasks.",
)
@storm_options()
def rebalance(
    name: str, workers: int | None, executors: dict[str, int], cluster: "Cluster"
) -> None:
    """Spread a topology's tasks over Storm's workers anew."""
    cluster.rebalance(name, workers, executors)
    say(f"{name} is rebalanced.")


MANAGING = [list_, stats, kill, activate, deactivate, rebalance]
