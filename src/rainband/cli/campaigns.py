"""`rainband campaigns`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.deployment import (
    DeploymentOptions,
    JobSummary,
    deployment_options,
    fast_imports,
    path_for_workers,
)
from rainband.cli.options import (
    column_options,
    day_first_option,
    dead_letters_option,
    encoding_option,
    kafka_option,
)
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import count_of
from rainband.fs import locate, path_for_cluster
from rainband.fs.hdfs.urls import is_url

if TYPE_CHECKING:
    from rainband.apps.campaigns.options import CampaignOptions

_ROLES = ("cookie", "campaign", "product", "click", "time")


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--out",
    metavar="FILE",
    help="Also write rows: .jsonl, .csv, .parquet, kafka://HOST:PORT/TOPIC, or - for JSON lines.",
)
@click.option("--follow", is_flag=True, help="Keep reading files and topics, until stopped.")
@click.option("--window", metavar="TIME", help="Report for each window of this length, as in 1h.")
@click.option(
    "--lateness",
    metavar="TIME",
    help="How long a window waits for stragglers.  [default: to the end; up to 1m with --follow]",
)
@click.option("--approximate", is_flag=True, help="Estimate clicks, in 16 KiB for each campaign.")
@column_options(*_ROLES)
@encoding_option
@day_first_option
@kafka_option
@dead_letters_option
@deployment_options
def campaigns(
    inputs: tuple[str, ...], day_first: bool | None, deployment: DeploymentOptions, **given: Any
) -> ExitStatus:
    """Clicks, impressions and effectiveness for each campaign.

    An INPUT is a file, a pattern, - for standard input, or kafka://HOST:PORT/TOPIC. Any file may
    be at hdfs://NAMENODE/PATH.
    """
    if given["lateness"] and not given["window"]:
        raise click.UsageError("--lateness needs --window.")
    with fast_imports():
        from rainband.apps.campaigns import job
        from rainband.apps.campaigns.options import CampaignOptions, CommandColumns

    names = {role: given.pop(f"{role}_column") for role in _ROLES}
    options = CampaignOptions(
        inputs=list(map(_relative if deployment.cluster else path_for_workers, inputs)),
        columns=CommandColumns(**names, is_timed=given["window"] is not None, day_first=day_first),
        is_embedded=not deployment.cluster,
        prints=given["out"] != "-" and not (deployment.cluster and given["follow"]),
        shows=bool(deployment.ui),
        **given,
    )
    _check_output(options)
    if options.approximate:
        _warn_of_estimates()
    conclude = partial(_conclude, options, is_resumable=deployment.state is not None)
    return deployment.run(job.campaigns, options.as_config(), conclude, is_endless=options.follow)


def _relative(name: str) -> str:
    return name if is_url(name) else path_for_cluster(locate(name))


def _check_output(options: "CampaignOptions") -> None:
    """The flow knows its files, but not the one behind standard input."""
    from rainband.cli.outputs import check_output
    from rainband.formats.inputs import InputFile

    if options.out_file and "-" in options.inputs:
        check_output(locate(options.out_file), [InputFile(None)])


def _warn_of_estimates() -> None:
    from rainband.apps.campaigns.sketch import MAX_EXACT, STANDARD_ERROR

    print_stderr(
        f"Clicks above {MAX_EXACT} are estimates, with a standard error of "
        f"{STANDARD_ERROR:.1%}: 19 in 20 are within {2 * STANDARD_ERROR:.1%}."
    )


def _conclude(options: "CampaignOptions", outcome: JobSummary, *, is_resumable: bool) -> None:
    from rainband.apps.campaigns.job import IMPRESSIONS

    impressions = count_of(outcome.metrics.get(IMPRESSIONS, 0), "impression")
    print_stderr(
        f"{impressions} {'so far, after a run of' if is_resumable else 'in'} {outcome.secs:.1f} s."
    )
    if options.out_file and (outcome.is_whole or options.follow):
        print_stderr(f"Wrote {options.out_file}.")
