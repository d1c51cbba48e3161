"""`rainband ui`."""

from typing import TYPE_CHECKING

import click

from rainband.cli.storm_options import storm_options
from rainband.cli.ui_options import Ui, address_option
from rainband.core.errors import UsageError

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


@click.command()
@click.argument("name", required=False)
@address_option
@storm_options()
def ui(name: str | None, ui_address: Ui | None, cluster: "Cluster") -> None:
    """Serve the dashboard of a topology on Storm, until stopped.

    NAME may be left out if the cluster has only one.
    """
    from rainband.cli.serving_storm import serve_until_ctrl_c

    names = [name] if name else [each.name for each in cluster.topologies()]
    if not names:
        raise UsageError("No topology is running: start one with rainband submit.")
    if len(names) > 1:
        raise UsageError(f"Several topologies are running: name one of {', '.join(names)}.")
    serve_until_ctrl_c(cluster, names[0], ui_address or Ui())
