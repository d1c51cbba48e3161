"""`rainband sample`: the command line of `apps.sampling`."""

import gc
import os
import sys
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.deployment import (
    DeploymentOptions,
    JobSummary,
    TaskMetrics,
    deployment_options,
    fast_imports,
    path_for_workers,
)
from rainband.cli.options import (
    check_output,
    column_options,
    day_first_option,
    dead_letters_option,
    encoding_option,
    kafka_option,
    sheet_option,
)
from rainband.cli.progress import Progress, progress_bar
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import count_of
from rainband.fs import locate

if TYPE_CHECKING:
    from rainband.apps.sampling.run import SampleRun

_TASK_COUNT = click.IntRange(1, 256)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "-n", "--size", type=click.IntRange(1, 10**12), metavar="N", help="Number of rows to sample."
)
@click.option(
    "--out",
    metavar="FILE",
    help="Write the sample to a .jsonl, .csv, .parquet or .txt file, or with - print JSON lines.  "
    "[default: print the rows as they were read]",
)
@click.option(
    "--follow", is_flag=True, help="Keep reading new data from files and topics until stopped."
)
@click.option(
    "--window",
    metavar="TIME",
    help="Sample only from a sliding window of this length, such as 10m.",
)
@click.option(
    "--by", metavar="FIELD", help="Sample N rows for each value of this column (or JSON path a.b)."
)
@click.option(
    "--seed",
    type=int,
    metavar="N",
    help="Seed, for a repeatable sample.  [default: random, and saved in the state]",
)
@click.option(
    "--sites",
    type=_TASK_COUNT,
    metavar="N",
    help="Number of site tasks, which filter the rows.  [default: one per worker]",
)
@click.option(
    "--coordinators",
    type=_TASK_COUNT,
    default=1,
    metavar="N",
    help="Number of coordinator tasks, which update the sample.  [default: 1]",
)
@column_options("time")
@click.option(
    "--format",
    type=click.Choice(["lines", "csv", "jsonl"]),
    help="Format of the input files.  [default: detected from the name or the content]",
)
@encoding_option
@sheet_option
@day_first_option
@kafka_option
@dead_letters_option
@deployment_options
def sample(
    inputs: tuple[str, ...], sites: int | None, deployment: DeploymentOptions, **values: Any
) -> ExitStatus:
    """Draw a uniform random sample of N rows from all inputs.

    An INPUT is a file, a glob pattern, - for standard input, kafka://HOST:PORT/TOPIC, or a feed
    such as bluesky. Files may also be at s3://, gs://, az:// or hdfs://.

    With --state and no INPUT, output the sample that is saved in the state.
    """
    if not (values["size"] if inputs else deployment.state):
        raise click.UsageError("Name the inputs and a size, as in: rainband sample a.csv --size 10")
    if inputs and values["time_column"] and not values["window"]:
        raise click.UsageError("--time-column needs --window.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Sampling never uses NumPy's threads.
    with fast_imports():
        from rainband.apps.sampling import job
        from rainband.apps.sampling.options import SampleOptions
        from rainband.apps.sampling.run import load_saved_run, prepare_run

    if deployment.state and not inputs:
        with load_saved_run(deployment.state, **values) as run:
            _check_output(run)
            _write(run, deployment)
        return ExitStatus.OK
    names = list(map(path_for_workers, inputs))
    options = SampleOptions(inputs=names, sites=sites or max(deployment.workers, 1), **values)
    is_on_cluster = bool(deployment.cluster)
    preparing = prepare_run(
        options, deployment.state, workers=deployment.workers, is_on_cluster=is_on_cluster
    )
    with deployment.standing_by(job.sampling.name), ExitStack() as stack:
        with _activity("Checking the inputs"):
            run = stack.enter_context(preparing)
        stays_on_cluster = is_on_cluster and run.is_unbounded
        if stays_on_cluster and options.out:
            raise click.UsageError(
                "This job keeps running on the cluster, so it cannot write --out. Remove --out, "
                "and fetch the sample at any time with: rainband sample --state URL --out FILE"
            )
        _check_output(run)
        run.options.shows_panels = bool(deployment.ui) or stays_on_cluster
        if not (run.is_live or deployment.ui):
            gc.disable()  # The collector would repeatedly scan millions of candidates for cycles.
        on_end = partial(_finish, run, deployment)
        return deployment.run(
            job.sampling,
            run.as_config(),
            on_end,
            is_unbounded=run.is_unbounded,
            progress=partial(_progress_bar, run),
        )


def _progress_bar(run: "SampleRun", metrics: TaskMetrics) -> AbstractContextManager[None]:
    from rainband.apps.sampling.spout import BYTES_READ, ROWS_READ, TOTAL_BYTES

    is_known = not run.is_live and all(input_.is_files for input_ in run.inputs)

    def measure() -> Progress:
        tasks, names = metrics(), (BYTES_READ, TOTAL_BYTES, ROWS_READ)
        done, total, rows = (sum(task.get(name, 0) for task in tasks) for name in names)
        return Progress(done, total * is_known, count_of(rows, "row"))

    return progress_bar(measure)


def _activity(label: str) -> AbstractContextManager[None]:
    return progress_bar(lambda: Progress(0, None, label))


def _check_output(run: "SampleRun") -> None:
    from rainband.apps.sampling.inputs import files_read
    from rainband.apps.sampling.output import check_output_name
    from rainband.formats.inputs import InputFile

    if (out := run.options.out) and out != "-":
        check_output_name(out)
        piped = [InputFile(None)] if "-" in run.options.inputs else []
        with closing(run.open_memory()) as memory:
            check_output(locate(out), chain(piped, map(InputFile, files_read(memory))))


def _finish(run: "SampleRun", deployment: DeploymentOptions, summary: JobSummary) -> None:
    if summary.is_complete or run.is_live:
        _write(run, deployment)
    else:
        print_stderr("Stopped before the end of the input, so no sample was written.")


def _write(run: "SampleRun", deployment: DeploymentOptions) -> None:
    from rainband.apps.sampling.output import write_sample

    is_printed = run.options.out in (None, "-")
    with nullcontext() if is_printed and sys.stdout.isatty() else _activity("Writing the sample"):
        rows, estimate = write_sample(run)
    elapsed_secs = deployment.elapsed_secs
    rounded = max(int(float(f"{estimate:.2g}")), rows)  # More digits would only be noise.
    population = "all of them" if estimate == rows else f"of about {rounded:,}"
    sampled, seed = count_of(rows, "row"), run.options.seed
    print_stderr(f"Sampled {sampled}, {population}, in {elapsed_secs:.1f} s, with seed {seed}.")
    if not is_printed:
        print_stderr(f"Wrote {run.options.out}.")
