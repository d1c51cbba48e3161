"""`rainband stories`: its options, and their validation. `stories_runner` runs the job."""

import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from glob import iglob
from pathlib import Path
from typing import Any

import click

from rainband.cli.deployment import DeploymentOptions, deployment_options, fast_imports
from rainband.cli.detector_options import DetectorOptions, detector_options
from rainband.cli.options import (
    check_jsonl_name,
    check_output,
    kafka_option,
    option_group,
    split_lists,
)
from rainband.cli.terminal import ExitStatus
from rainband.fs import locate

_TOP, _TOP_PER_PERIOD, _TOP_OF_DEMO = 10, 3, 5
_STANDARD_OUTPUT = "-"


def _parse_time(_: object, __: object, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write it as 2024-03-14, or as 2024-03-14T09:30+01:00.") from None
    return time.replace(tzinfo=time.tzinfo or UTC)


def _word_list_option(option: str, help_: str) -> Callable[..., Any]:
    metavar = "WORD|@ACCOUNT,..."
    return click.option(option, multiple=True, metavar=metavar, callback=split_lists, help=help_)


_SELECTION_OPTIONS = {
    "kind": click.option(
        "--kind",
        type=click.Choice(["news", "calendar", "chatter", "automated", "all"]),
        help="Kind of stories to show.  [default: news]",
    ),
    "since": click.option(
        "--since",
        metavar="TIME",
        callback=_parse_time,
        help="Show only stories that began at or after this time, such as 2024-03-14 (UTC).",
    ),
    "until": click.option(
        "--until",
        metavar="TIME",
        callback=_parse_time,
        help="Show only stories that began before this time.",
    ),
    "per": click.option(
        "--per",
        type=click.Choice(["day", "week"]),
        help="Show the top stories of each day or week.",
    ),
    "watch": _word_list_option(
        "--watch",
        "Show only stories and alerts about these words, or by these accounts. End a word in * to "
        "match any ending.",
    ),
    "mute": _word_list_option(
        "--mute", "Hide stories and alerts about these words, or mostly by these accounts."
    ),
}
_selection_options = option_group("selection", _SELECTION_OPTIONS)


def _check_corroboration(_: object, __: object, spec: str | None) -> str | None:
    if spec is not None and spec.partition(":")[0] != "wikipedia":
        raise click.BadParameter("use wikipedia, or wikipedia:URL for another edit stream.")
    return spec


_LIVE_OPTIONS = {
    "languages": click.option(
        "--language",
        "languages",
        multiple=True,
        metavar="CODE,...",
        callback=split_lists,
        help="Keep only posts in these languages, and posts that declare no language.",
    ),
    "record": click.option(
        "--record",
        metavar="FILE.jsonl",
        callback=check_jsonl_name,
        help="Append everything from the live feeds to this file, for use as a later INPUT.",
    ),
    "replay_speed": click.option(
        "--replay-speed",
        type=click.FloatRange(0, 1e9, min_open=True),
        metavar="N",
        help="Replay the files like a live feed, at N times their original speed.",
    ),
    "corroborate": click.option(
        "--corroborate",
        metavar="wikipedia",
        callback=_check_corroboration,
        help="Mark a story and rank it higher when a related Wikipedia page gets a burst of edits.",
    ),
    "webhook": click.option(
        "--webhook",
        metavar="URL|env:NAME",
        help="Also post each alert to a Slack-compatible webhook. env:NAME reads the URL from an "
        "environment variable.",
    ),
    "kafka_options": kafka_option,
}
_live_options = option_group("live", _LIVE_OPTIONS)


@click.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--demo", is_flag=True, help="Use one day of fictional posts instead of an INPUT.")
@click.option(
    "--out",
    metavar="FILE",
    help="Also write one row per post to a .jsonl, .csv, .parquet or .xlsx file, or with - to "
    "standard output.",
)
@click.option(
    "--stories",
    "stories_file",
    metavar="FILE",
    help="Also write one row per story, in any format of --out. It has every kind of story "
    "unless --kind is given. The other filters, --top and --per apply to it too.",
)
@click.option(
    "--alerts",
    metavar="FILE",
    help="Also write each alert as it is raised, in any format of --out.",
)
@click.option(
    "--report", metavar="FILE.html", help="Also write a web page with each story's timeline."
)
@click.option(
    "--top",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="Number of stories to show.  [default: 10, or 3 with --per]",
)
@_selection_options
@click.option(
    "--sensitivity",
    type=float,
    metavar="N",
    help="Alert sensitivity, from 0.25 (fewer, surer) to 4 (more, earlier).  [default: 1]",
)
@click.option(
    "--serve",
    is_flag=True,
    help="After the input ends, keep answering 'rainband call novelty' until stopped.",
)
@_live_options
@detector_options
@deployment_options
def stories(
    inputs: tuple[str, ...],
    demo: bool,
    out: str | None,
    stories_file: str | None,
    alerts: str | None,
    report: str | None,
    top: int | None,
    selection: dict[str, Any],
    serve: bool,
    live: dict[str, Any],
    deployment: DeploymentOptions,
    **values: Any,
) -> ExitStatus:
    """Find news stories in posts, and the first post of each.

    An INPUT is a file of posts, a glob pattern such as 'day-*.jsonl.gz', - for standard input, or a
    live feed: bluesky, mastodon:HOST, wikimedia, rss:URL, kafka://HOST:PORT/TOPIC or listen:PORT.
    Files may also be at s3://, gs://, az:// or hdfs://.

    When an event starts to grow fast, an alert is printed to standard error. With --state and no
    INPUT, show the stories that are saved in the state.

    To see an example, run: rainband stories --demo
    """
    if report is not None and not report.lower().endswith((".html", ".htm")):
        raise click.UsageError("--report needs a file name that ends in .html.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin.
    with fast_imports():
        from rainband.apps.stories.options import FeedOptions, StoriesOptions
        from rainband.apps.stories.selection import Selection
        from rainband.cli.stories_runner import StoriesRunner
        from rainband.connectors.feeds import is_feed
        from rainband.formats.inputs import find_inputs

    word_option = next((f"--{name}" for name in ("watch", "mute") if selection[name]), None)
    _check_inputs(inputs, word_option, has_ui=bool(deployment.ui))
    if (demo and inputs) or not (demo or inputs or deployment.state):
        raise click.UsageError(
            "Give either inputs (files of posts, or feeds such as bluesky) or --demo."
        )
    if not (
        demo
        or inputs
        or "://" in str(deployment.state)
        or any(Path(str(deployment.state)).glob("*"))
    ):
        raise click.UsageError(f"There is no state in {deployment.state}: give files of posts.")
    if not (demo or inputs) and (out or alerts):
        raise click.UsageError(
            "--out and --alerts write rows only for new posts. Save the stories so far with "
            "--stories, or read the earlier files again with another --state."
        )
    feeds = [name for name in inputs if is_feed(name)]
    detector_args, sources = (
        DetectorOptions(values),
        find_inputs(n for n in inputs if n not in feeds),
    )
    settings = detector_args.settings()
    outputs = [name for name in (out, stories_file, alerts, report, live["record"]) if name]
    if len({locate(name).resolve() for name in outputs}) < len(outputs):
        raise click.UsageError(
            "Two outputs have the same destination: give --out, --stories, --alerts, --report "
            "and --record different places to write to."
        )
    files = [name for name in outputs if name != _STANDARD_OUTPUT]
    for name in files:
        check_output(locate(name), sources)
    default_top = _TOP_PER_PERIOD if selection["per"] else _TOP_OF_DEMO if demo else _TOP
    options = StoriesOptions(
        is_demo=demo,
        live=FeedOptions(feeds=feeds, **live),
        reading=detector_args.read_options(),
        settings=settings,
        model_digest=_model_digest(model) if (model := settings.sentence_model) else None,
        threads=detector_args.threads,
        workers=deployment.workers,
        serves=serve,
        top=default_top if top is None else top,
        selection=Selection(**selection),
        lists_all=bool(stories_file) and top is None and not selection["per"],
        stories=stories_file,
        out=out,
        alerts=alerts,
        report=report,
    )
    # With a state, each run adds a Parquet or Excel file, so the summary shows a pattern.
    for name in {out, alerts}.intersection(files) if deployment.state else ():
        if (path := locate(str(name))).suffix.lower() in (".parquet", ".xlsx"):
            files[files.index(str(name))] = str(path.with_stem(f"{path.stem}*"))
    return StoriesRunner(options, sources, deployment, files).run()


def _check_inputs(inputs: Sequence[str], word_option: str | None, *, has_ui: bool) -> None:
    """Reject mistyped inputs. The error never repeats a URL, which may contain a secret."""
    from rainband.connectors.feeds.specs import FORMS, is_feed, resembles_feed

    for name in inputs:
        if is_feed(name) or any(iglob(name)):  # noqa: PTH207
            continue
        if has_ui and name.isdecimal():
            raise click.UsageError(f"There is no file {name}. For a port, use --ui-address {name}.")
        if resembles_feed(name):
            raise click.UsageError(f"An input is neither a file nor a feed: use {FORMS}.")
        if word_option and name.strip("@#,*").isalpha():
            raise click.UsageError(
                f"There is no file {name}. If it belongs to {word_option}, put the whole list in "
                f'quotes, as in {word_option} "flood, city council".'
            )


def _model_digest(model: str) -> str:
    """Load the model and return its digest.

    Loading it before the workers start downloads it only once, and reports a bad name early.
    """
    from rainband.apps.stories.text.embedder import Embedder

    return Embedder(model).digest
