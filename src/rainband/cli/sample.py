"""`rainband sample`."""

import gc
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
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

if TYPE_CHECKING:
    from rainband.apps.sampling.run import Run
    from rainband.engines.storm import Cluster

_TASKS = click.IntRange(1, 256)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("-n", "--size", type=click.IntRange(1, 10**12), metavar="N", help="How many rows.")
@click.option("--by", metavar="FIELD", help="Sample N rows for each value of this column or path.")
@click.option("--window", metavar="TIME", help="Sample only the recent past, as in 10m.")
@click.option("--time-column", metavar="NAME", help="The column or a.b path that --window goes by.")
@click.option("--seed", type=int, metavar="N", help="[default: random, and kept with the state]")
@click.option(
    "--out",
    metavar="FILE",
    help="Write the rows there: .jsonl, .csv, .parquet, .txt, or - for JSON lines.",
)
@click.option("--follow", is_flag=True, help="Keep reading files and topics, until stopped.")
@click.option(
    "--format",
    type=click.Choice(["lines", "csv", "jsonl"]),
    help="What the rows are.  [default: as each file's name or content shows]",
)
@click.option("--sites", type=_TASKS, metavar="N", help="Site bolts.  [default: one a worker]")
@click.option(
    "--coordinators", type=_TASKS, default=1, metavar="N", help="Coordinator bolts.  [default: 1]"
)
@encoding_option
@day_first_option
@kafka_option
@workers_option
@state_option
@config_option
@dead_letters_option
@ui_options
@storm_options(required=False, variable=None)
def sample(
    inputs: tuple[str, ...],
    sites: int | None,
    workers: int,
    state: str | None,
    config: dict[str, Any],
    dead_letters: str | None,
    ui: Ui | None,
    cluster: "Cluster | None",
    **chosen: Any,
) -> ExitStatus:
    """A uniform sample of N rows across all inputs.

    An INPUT is a file, a pattern, - for standard input, kafka://HOST:PORT/TOPIC, or a feed such as
    bluesky. Any file may be at hdfs://NAMENODE/PATH. With --state and no INPUT, it gives the sample
    that the state has.
    """
    with _tuned_imports():
        from rainband.apps.sampling import job, launch, results
        from rainband.apps.sampling.options import Options
        from rainband.cli.serving import config_for, run_job

    if state and not inputs:
        _check_output(saved := launch.saved_run(state, **chosen))
        results.write_results(saved)
        return ExitStatus.OK
    if not (inputs and chosen["size"]):
        raise click.UsageError(
            "Name the inputs and a size, as in: rainband sample a.csv --size 100"
        )
    if chosen["time_column"] and not chosen["window"]:
        raise click.UsageError("--time-column needs --window.")
    options = Options(
        inputs=list(inputs),
        sites=sites or max(workers, 1),
        shows=bool(ui),
        **chosen,
    )
    with launch.prepared(options, state, workers=workers, is_on_cluster=bool(cluster)) as run:
        _check_output(run)
        if cluster:
            return _run_on(cluster, run, config | {"topology.workers": workers}, ui, dead_letters)

        def conclude(report: Report) -> None:
            if not report.stopped or run.is_live or job.has_read_all(report):
                results.write_results(run)
            else:
                say("Stopped before the end of the input, so there is no sample of it.")

        config |= run.as_config() | config_for(ui)
        here = Job(job.sampling, config=config, workers=workers, dead_letters=dead_letters)
        return run_job(here, ui, conclude)


@contextmanager
def _tuned_imports() -> Iterator[None]:
    """Starting and ending are half of the time that even a large file takes."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads in vain.
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(200_000)  # Candidates are many, and have no cycles.
    gc.enable()


def _run_on(
    cluster: "Cluster", run: "Run", config: dict[str, Any], ui: Ui | None, dead_letters: str | None
) -> ExitStatus:
    from rainband.apps.sampling import job, results
    from rainband.cli.serving_storm import leave_running, run_on, share_dead_letters

    config |= share_dead_letters(dead_letters)
    if run.is_live:
        if run.options.out:
            raise click.UsageError(
                "This job stays on the cluster: leave --out off, and fetch the sample at any time "
                "with rainband sample --state URL --out FILE."
            )
        config |= run._replace(options=run.options._replace(shows=True)).as_config()
        leave_running(cluster, cluster.submit(job.__file__, config=config), ui)
        return ExitStatus.OK
    stats = run_on(cluster, ui, job.__file__, config=config | run.as_config())
    results.write_results(run)
    return report_dead_letters(stats, dead_letters)


def _check_output(run: "Run") -> None:
    from rainband.apps.sampling.inputs import files_read
    from rainband.apps.sampling.results import check_name
    from rainband.cli.outputs import check_output
    from rainband.connectors.files.sources import Source
    from rainband.core.places import locate

    if (out := run.options.out) and out != "-":
        check_name(out)
        piped = [Source(None)] if "-" in run.options.inputs else []
        with closing(run.open_memory()) as memory:
            check_output(locate(out), chain(piped, map(Source, files_read(memory))))
