"""`rainband sample`."""

import gc
import os
from contextlib import closing
from functools import partial
from itertools import chain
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
from rainband.fs import locate

if TYPE_CHECKING:
    from rainband.apps.sampling.run import SampleRun

_TASKS = click.IntRange(1, 256)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("-n", "--size", type=click.IntRange(1, 10**12), metavar="N", help="How many rows.")
@click.option(
    "--out",
    metavar="FILE",
    help="Write the rows there: .jsonl, .csv, .parquet, .txt, or - for JSON lines.",
)
@click.option("--follow", is_flag=True, help="Keep reading files and topics, until stopped.")
@click.option("--window", metavar="TIME", help="Sample only the recent past, as in 10m.")
@click.option("--by", metavar="FIELD", help="Sample N rows for each value of this column or path.")
@click.option("--seed", type=int, metavar="N", help="[default: random, and kept with the state]")
@click.option("--sites", type=_TASKS, metavar="N", help="Site bolts.  [default: one a worker]")
@click.option(
    "--coordinators", type=_TASKS, default=1, metavar="N", help="Coordinator bolts.  [default: 1]"
)
@column_options("time")
@click.option(
    "--format",
    type=click.Choice(["lines", "csv", "jsonl"]),
    help="By default the name or the content tells.",
)
@encoding_option
@day_first_option
@kafka_option
@dead_letters_option
@deployment_options
def sample(
    inputs: tuple[str, ...], sites: int | None, deployment: DeploymentOptions, **given: Any
) -> ExitStatus:
    """A uniform sample of N rows across all inputs.

    An INPUT is a file, a pattern, - for standard input, kafka://HOST:PORT/TOPIC, or a feed such as
    bluesky. Any file may be at hdfs://NAMENODE/PATH. With --state and no INPUT, it gives the sample
    that the state has.
    """
    if not (given["size"] if inputs else deployment.state):
        raise click.UsageError("Name the inputs and a size, as in: rainband sample a.csv --size 10")
    if inputs and given["time_column"] and not given["window"]:
        raise click.UsageError("--time-column needs --window.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads in vain.
    with fast_imports():
        from rainband.apps.sampling import job
        from rainband.apps.sampling import run as launch
        from rainband.apps.sampling.options import SampleOptions

    if deployment.state and not inputs:
        _check_output(run := launch.load_saved_run(deployment.state, **given))
        _write(run, deployment.secs)
        return ExitStatus.OK
    names = list(map(path_for_workers, inputs))
    options = SampleOptions(inputs=names, sites=sites or max(deployment.workers, 1), **given)
    is_on_cluster = bool(deployment.cluster)
    with launch.prepare_run(
        options, deployment.state, workers=deployment.workers, is_on_cluster=is_on_cluster
    ) as run:
        stays = is_on_cluster and run.is_endless
        if stays and options.out:
            raise click.UsageError(
                "This job stays on the cluster: leave --out off, and fetch the sample at any time "
                "with rainband sample --state URL --out FILE."
            )
        _check_output(run)
        run.options.shows = bool(deployment.ui) or stays
        if not (run.is_live or deployment.ui):
            gc.disable()  # It would search millions of candidates for cycles, again and again.
        conclude = partial(_conclude, run)
        return deployment.run(job.sampling, run.as_config(), conclude, is_endless=run.is_endless)


def _check_output(run: "SampleRun") -> None:
    from rainband.apps.sampling.inputs import files_read
    from rainband.apps.sampling.output import check_output_name
    from rainband.cli.outputs import check_output
    from rainband.formats.inputs import InputFile

    if (out := run.options.out) and out != "-":
        check_output_name(out)
        piped = [InputFile(None)] if "-" in run.options.inputs else []
        with closing(run.open_memory()) as memory:
            check_output(locate(out), chain(piped, map(InputFile, files_read(memory))))


def _conclude(run: "SampleRun", outcome: JobSummary) -> None:
    if outcome.is_whole or run.is_live:
        _write(run, outcome.secs)
    else:
        print_stderr("Stopped before the end of the input, and so before any sample.")


def _write(run: "SampleRun", secs: float) -> None:
    from rainband.apps.sampling.output import write_sample

    rows, estimate = write_sample(run)
    drawn = "all of them" if estimate == rows else f"of about {estimate:,}"
    print_stderr(
        f"Sampled {count_of(rows, 'row')}, {drawn}, in {secs:.1f} s, with seed {run.options.seed}."
    )
    if run.options.out not in (None, "-"):
        print_stderr(f"Wrote {run.options.out}.")
