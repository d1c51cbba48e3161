"""`rainband yarn`: the commands `launch`, `status`, `scale` and `shutdown`."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import PEM_FILE, json_option, parse_settings
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import count_of, printable

if TYPE_CHECKING:
    from rainband.yarn import Status, YarnCluster


_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    metavar="SECS",
    help="How long to wait for YARN's containers.",
)


@click.group(context_settings={"show_default": True})
def yarn() -> None:
    """Launch and manage a Storm cluster on Hadoop YARN."""


def _cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that identify a cluster, passed as `cluster`."""

    @click.option(
        "--yarn",
        "address",
        metavar="URL",
        envvar="RAINBAND_YARN",
        show_envvar=True,
        required=True,
        help="Web address of the ResourceManager.",
    )
    @click.option(
        "--staging",
        metavar="URL",
        envvar="RAINBAND_STAGING",
        show_envvar=True,
        required=True,
        help="An HDFS folder that you own, for the cluster's files.",
    )
    @click.option("--name", default="storm", help="Name of the cluster, if you run several.")
    @wraps(command)
    def with_cluster(address: str, staging: str, name: str, **options: Any) -> Any:
        from rainband.yarn import YarnCluster

        return command(cluster=YarnCluster(address, staging, name), **options)

    return with_cluster


def _parse_variables(_: object, __: object, options: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (option.partition("=") for option in options):
        if not equals and name not in os.environ:
            raise click.BadParameter("name a variable that is set, or write NAME=VALUE.")
        variables[name] = value if equals else os.environ[name]
    return variables


@yarn.command()
@click.argument("distribution", type=click.Path(exists=True, path_type=Path))
@_cluster_options
@click.option(
    "--zookeeper", metavar="HOST:PORT,...", required=True, help="Address of a running ZooKeeper."
)
@click.option(
    "--tls-ca",
    type=PEM_FILE,
    help="Certificate of the CA. Anyone with a certificate signed by it may use the cluster.",
)
@click.option(
    "--tls-cert",
    type=PEM_FILE,
    help="The cluster's certificate. It must list the nodes' host names.",
)
@click.option(
    "--tls-key", type=PEM_FILE, help="Private key of --tls-cert. It is copied to the nodes."
)
@click.option(
    "--insecure",
    is_flag=True,
    help="Run without TLS. Anyone who can reach Nimbus can then run code.",
)
@click.option("--queue", default="default", help="YARN queue to submit to.")
@click.option(
    "--supervisors", default=2, metavar="N", help="Number of Supervisors, one per container."
)
@click.option("--slots", default=2, metavar="N", help="Worker slots per Supervisor.")
@click.option(
    "--supervisor-memory",
    default=4096,
    metavar="MB",
    help="Memory for each Supervisor and its workers.",
)
@click.option(
    "--supervisor-cores",
    type=click.IntRange(1),
    default=2,
    metavar="N",
    help="Cores for each Supervisor and its workers.",
)
@click.option(
    "--nimbus-memory",
    default=2048,
    metavar="MB",
    help="Memory for Nimbus, the DRPC server and Storm's UI.",
)
@click.option(
    "-o",
    "--option",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="Add a setting to storm.yaml. VALUE is JSON or plain text. Repeatable.",
)
@click.option(
    "--env",
    "environment",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=_parse_variables,
    help="Set an environment variable in the containers. NAME alone copies your value, which "
    "keeps a secret off the command line. Repeatable.",
)
@_timeout_option
def launch(cluster: "YarnCluster", timeout: float, **options: Any) -> None:
    """Start a Storm cluster and print its --storm address.

    DISTRIBUTION is Storm's binary .tar.gz, or the folder that it unpacks to.
    """
    from rainband.engines.storm import Tls
    from rainband.yarn import Plan

    files = [options.pop(f"tls_{name}") for name in ("ca", "cert", "key")]
    status = cluster.launch(Plan(tls=Tls(*files) if any(files) else None, **options), timeout)
    print_stderr(f"{cluster.name} is running. Give this address to --storm:")
    print(printable(str(status.storm)))


@yarn.command()
@_cluster_options
@json_option
def status(cluster: "YarnCluster", wants_json: bool) -> ExitStatus:
    """Show a cluster's state, address and Supervisors.

    The exit status is 1 if the cluster has ended.
    """
    import msgspec

    current = cluster.status()
    print(msgspec.json.encode(current).decode() if wants_json else printable(_describe(current)))
    return ExitStatus.FAILED if current.has_ended else ExitStatus.OK


@yarn.command()
@click.argument("supervisors", type=int)
@_cluster_options
@_timeout_option
def scale(cluster: "YarnCluster", supervisors: int, timeout: float) -> None:
    """Change the number of Supervisors in a cluster."""
    cluster.scale(supervisors, timeout)
    print_stderr(f"{cluster.name} has {count_of(supervisors, 'Supervisor')}.")


@yarn.command()
@_cluster_options
def shutdown(cluster: "YarnCluster") -> None:
    """Stop a cluster and its topologies, and delete its keys."""
    cluster.shutdown()
    print_stderr(f"{cluster.name} is gone.")


def _describe(status: "Status") -> str:
    ready = sum(supervisor.ready for supervisor in status.supervisors)
    lines = [
        ("State", status.state),
        ("Application", f"{status.application} in {status.queue}"),
        ("--storm", status.storm),
        ("Storm's UI", status.ui),
        ("Supervisors", status.storm and f"{ready} of {status.wanted}"),
        *(
            ("", f"{node.container} on {node.host}{'' if node.ready else ', starting'}")
            for node in status.supervisors
        ),
        ("Restarts", status.restarts and f"{status.restarts}: earlier topologies were lost"),
        ("Last loss" if status.storm else "Reason", status.note),
    ]
    return "\n".join(f"{title:13}{text}" for title, text in lines if text)
