"""`rainband yarn launch`, `status`, `scale` and `shutdown`."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import json_option, parse_settings
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import printable

if TYPE_CHECKING:
    from rainband.yarn import Status, YarnCluster

_PEM = click.Path(exists=True, dir_okay=False)

timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    metavar="SECS",
    help="How long to wait for the containers.",
)


@click.group(context_settings={"show_default": True})
def yarn() -> None:
    """Run Storm on a YARN cluster."""


def _cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command receives `cluster`."""

    @click.option(
        "--yarn",
        "address",
        metavar="URL",
        envvar="RAINBAND_YARN",
        show_envvar=True,
        required=True,
        help="The ResourceManager's web address.",
    )
    @click.option(
        "--staging",
        metavar="URL",
        envvar="RAINBAND_STAGING",
        show_envvar=True,
        required=True,
        help="A folder of yours on HDFS.",
    )
    @click.option("--name", default="storm", help="Which of your clusters.")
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
@click.option("--zookeeper", metavar="HOST:PORT,...", required=True, help="An existing ZooKeeper.")
@click.option("--tls-ca", type=_PEM, help="The authority that signs all who may use the cluster.")
@click.option("--tls-cert", type=_PEM, help="The cluster's certificate. It must name the nodes.")
@click.option("--tls-key", type=_PEM, help="That certificate's private key. It goes to the nodes.")
@click.option("--insecure", is_flag=True, help="No TLS: anyone who reaches Nimbus can run code.")
@click.option("--queue", default="default", help="YARN's queue.")
@click.option("--supervisors", default=2, metavar="N", help="How many, each in a container.")
@click.option("--slots", default=2, metavar="N", help="Workers for each Supervisor.")
@click.option("--supervisor-memory", default=4096, metavar="MB", help="For it and its workers.")
@click.option(
    "--supervisor-cores", type=click.IntRange(1), default=2, metavar="N", help="Likewise."
)
@click.option("--nimbus-memory", default=2048, metavar="MB", help="For Nimbus, DRPC and the UI.")
@click.option(
    "-o",
    "--option",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A setting for storm.yaml. VALUE is JSON, or else text.",
)
@click.option(
    "--env",
    "environment",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=_parse_variables,
    help="A variable for the containers. With no VALUE it has yours, which suits a secret.",
)
@timeout_option
def launch(cluster: "YarnCluster", timeout: float, **options: Any) -> None:
    """Start a Storm cluster, and print the address to give to --storm.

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
    """Show a cluster's address and Supervisors. The exit status is 1 if it has ended."""
    import msgspec

    found = cluster.status()
    print(msgspec.json.encode(found).decode() if wants_json else printable(_describe(found)))
    return ExitStatus.FAILED if found.has_ended else ExitStatus.OK


@yarn.command()
@click.argument("supervisors", type=int)
@_cluster_options
@timeout_option
def scale(cluster: "YarnCluster", supervisors: int, timeout: float) -> None:
    """Change how many Supervisors a cluster has."""
    cluster.scale(supervisors, timeout)
    print_stderr(f"{cluster.name} has {supervisors} Supervisor{'s' * (supervisors != 1)}.")


@yarn.command()
@_cluster_options
def shutdown(cluster: "YarnCluster") -> None:
    """End a cluster and its topologies, and remove its keys."""
    cluster.shutdown()
    print_stderr(f"{cluster.name} is gone.")


def _describe(status: "Status") -> str:
    ready = sum(each.ready for each in status.supervisors)
    lines = [
        ("State", status.state),
        ("Application", f"{status.application} in {status.queue}"),
        ("--storm", status.storm),
        ("Storm's UI", status.ui),
        ("Supervisors", status.storm and f"{ready} of {status.wanted}"),
        *(
            ("", f"{each.container} on {each.host}{'' if each.ready else ', starting'}")
            for each in status.supervisors
        ),
        ("Restarts", status.restarts and f"{status.restarts}: earlier topologies were lost"),
        ("Last loss" if status.storm else "Reason", status.note),
    ]
    return "\n".join(f"{title:13}{text}" for title, text in lines if text)
