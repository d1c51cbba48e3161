"""`rainband call`: a DRPC client."""

import sys
from typing import TYPE_CHECKING

import click

import rainband
from rainband.cli.options import storm_options
from rainband.core.drpc import DEFAULT_TIMEOUT_SECS
from rainband.core.terminal import printable

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


@click.command()
@click.argument("function")
@click.argument("args", default="")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=DEFAULT_TIMEOUT_SECS,
    metavar="SECS",
    help="How long to wait for the result.  [default: 60]",
)
@storm_options(required=False)
def call(function: str, args: str, timeout: float, cluster: "Cluster | None") -> None:
    """Call a function (DRPC) of a running topology or flow.

    The job may run on this machine or, with --storm, on a cluster. ARGS is passed to FUNCTION as
    one string, and the result is printed. Put -- before ARGS that begin with a dash.
    """
    result = rainband.call(function, args, storm=cluster, timeout=timeout)
    print(printable(result) if sys.stdout.isatty() else result)
