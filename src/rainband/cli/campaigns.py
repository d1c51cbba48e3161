"""`rainband campaigns`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import (
    column_options,
    day_first_option,
    dead_letters_option,
    encoding_option,
    kafka_option,
)
from rainband.cli.terminal import ExitStatus, say
from rainband.cli.venue import Outcome, Venue, for_workers, quick_imports, venue_options
from rainband.core.hdfs.urls import is_url
from rainband.core.places import for_cluster, locate
from rainband.core.printing import count_of

if TYPE_CHECKING:
    from rainband.apps.campaigns.options import Options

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
@venue_options
def campaigns(
    inputs: tuple[str, ...], day_first: bool | None, venue: Venue, **given: Any
) -> ExitStatus:
    """Clicks, impressions and effectiveness for each campaign.

    An INPUT is a file, a pattern, - for standard input, or kafka://HOST:PORT/TOPIC. Any file may
    be at hdfs://NAMENODE/PATH.
    """
    if given["lateness"] and not given["window"]:
        raise click.UsageError("--lateness needs --window.")
    with quick_imports():
        from rainband.apps.campaigns import job
        from rainband.apps.campaigns.options import CommandColumns, Options

    names = {role: given.pop(f"{role}_column") for role in _ROLES}
    options = Options(
        inputs=list(map(_relative if venue.cluster else for_workers, inputs)),
        columns=CommandColumns(**names, is_timed=given["window"] is not None, day_first=day_first),
        is_embedded=not venue.cluster,
        prints=given["out"] != "-" and not (venue.cluster and given["follow"]),
        shows=bool(venue.ui),
        **given,
    )
    _check_output(options)
    if options.approximate:
        _warn_of_estimates()
    conclude = partial(_conclude, options, is_resumable=venue.state is not None)
    return venue.run(job.campaigns, options.as_config(), conclude, is_endless=options.follow)


def _relative(name: str) -> str:
    return name if is_url(name) else for_cluster(locate(name))


def _check_output(options: "Options") -> None:
    """The flow knows its files, but not the one behind standard input."""
    from rainband.cli.outputs import check_output
    from rainband.connectors.files.sources import Source

    if options.out_file and "-" in options.inputs:
        check_output(locate(options.out_file), [Source(None)])


def _warn_of_estimates() -> None:
    from rainband.apps.campaigns.sketch import MOST_EXACT, STANDARD_ERROR

    say(
        f"Clicks above {MOST_EXACT} are estimates, with a standard error of "
        f"{STANDARD_ERROR:.1%}: 19 in 20 are within {2 * STANDARD_ERROR:.1%}."
    )


def _conclude(options: "Options", outcome: Outcome, *, is_resumable: bool) -> None:
    from rainband.apps.campaigns.job import IMPRESSIONS

    impressions = count_of(outcome.metrics.get(IMPRESSIONS, 0), "impression")
    say(f"{impressions} {'so far, after a run of' if is_resumable else 'in'} {outcome.secs:.1f} s.")
    if options.out_file and (outcome.is_whole or options.follow):
        say(f"Wrote {options.out_file}.")
