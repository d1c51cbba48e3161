"""`rainband campaigns`."""

from typing import TYPE_CHECKING, Any

import click

from rainband import Job, Report
from rainband.cli.options import (
    config_option,
    day_first_option,
    dead_letters_option,
    encoding_option,
    kafka_option,
    state_option,
    workers_option,
)
from rainband.cli.stats_view import report_dead_letters
from rainband.cli.storm_options import storm_options
from rainband.cli.terminal import ExitStatus, say
from rainband.cli.ui_options import Ui, ui_options
from rainband.core.blueprint import PROGRESS
from rainband.core.hdfs.urls import is_url
from rainband.core.places import for_cluster, locate

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster

_ROLES = ("cookie", "campaign", "product", "click", "time")


def _column_options(command: Any) -> Any:
    for role in reversed(_ROLES):
        help_ = f"The column or a.b path of the {role}."
        click.option(f"--{role}-column", role, metavar="NAME", help=help_)(command)
    return command


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    help="Also write rows: .jsonl, .csv, .parquet, kafka://HOST:PORT/TOPIC, or - for JSON lines.",
)
@click.option("--follow", is_flag=True, help="Keep reading what is added, until stopped.")
@click.option("--window", metavar="TIME", help="Report for each window of this length, as in 1h.")
@click.option(
    "--lateness",
    metavar="TIME",
    help="How long a window waits for stragglers.  [default: to the end; up to 1m with --follow]",
)
@click.option("--approximate", is_flag=True, help="Estimate clicks, in 16 KiB for each campaign.")
@_column_options
@encoding_option
@day_first_option
@kafka_option
@workers_option
@state_option
@config_option
@dead_letters_option
@ui_options
@storm_options(required=False, variable=None)
def campaigns(
    inputs: tuple[str, ...],
    workers: int,
    state: str | None,
    config: dict[str, Any],
    dead_letters: str | None,
    ui: Ui | None,
    cluster: "Cluster | None",
    **chosen: Any,
) -> ExitStatus:
    """Clicks, impressions and effectiveness for each campaign.

    An INPUT is a file, a pattern, - for standard input, or kafka://HOST:PORT/TOPIC. Any file may
    be at hdfs://NAMENODE/PATH.
    """
    from rainband.apps.campaigns import job, sketch
    from rainband.cli.serving import config_for, run_job

    if chosen["lateness"] and not chosen["window"]:
        raise click.UsageError("--lateness needs --window.")
    options = job.Options(
        inputs=[_relative(name) if cluster else name for name in inputs],
        columns={name: chosen.pop(name) for name in (*_ROLES, "day_first")},
        prints=chosen["out"] != "-" and not (cluster and chosen["follow"]),
        shows=bool(ui),
        **chosen,
    )
    config[job.NAME] = options._asdict()
    if options.approximate:
        say(
            f"Clicks above {sketch.MOST_EXACT} are estimates, with a standard error of "
            f"{sketch.STANDARD_ERROR:.1%}: 19 in 20 are within {2 * sketch.STANDARD_ERROR:.1%}."
        )
    if cluster is None:
        config |= config_for(ui)
        here = Job(
            job.campaigns, config=config, workers=workers, state=state, dead_letters=dead_letters
        )
        return run_job(here, ui, _say_if_empty)
    from rainband.cli.serving_storm import leave_running, run_on, share_dead_letters

    config |= {"topology.workers": workers, **share_dead_letters(dead_letters)}
    if options.follow:
        leave_running(cluster, cluster.submit(job.__file__, config=config, state=state), ui)
        return ExitStatus.OK
    stats = run_on(cluster, ui, job.__file__, config=config, state=state)
    return report_dead_letters(stats, dead_letters)


def _say_if_empty(report: Report) -> None:
    if not any(each.get(PROGRESS) for each in report.metrics["coordinator"]):
        say("The input has no impressions.")


def _relative(name: str) -> str:
    return name if is_url(name) else for_cluster(locate(name))
