"""`rainband stories`."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from glob import iglob
from pathlib import Path
from typing import Any

import click

from rainband.cli.deployment import DeploymentOptions, deployment_options, fast_imports
from rainband.cli.detector_options import DetectorOptions, detector_options
from rainband.cli.options import check_jsonl_name, kafka_option, option_group, split_lists
from rainband.cli.terminal import ExitStatus
from rainband.fs import locate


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
        help="The kind of stories to show.  [default: news]",
    ),
    "since": click.option(
        "--since",
        metavar="TIME",
        callback=_parse_time,
        help="Show only what began at this time or later, such as 2024-03-14 (UTC).",
    ),
    "until": click.option(
        "--until", metavar="TIME", callback=_parse_time, help="Show only what began before this."
    ),
    "per": click.option(
        "--per", type=click.Choice(["day", "week"]), help="Show the top stories of each period."
    ),
    "watch": _word_list_option(
        "--watch", "Show only stories and alerts about these words, or by these."
    ),
    "mute": _word_list_option(
        "--mute", "Show none about these words, or mostly by these accounts."
    ),
}
selection_options = option_group("selection", _SELECTION_OPTIONS)


def _check_corroboration(_: object, __: object, spec: str | None) -> str | None:
    if spec is not None and spec.partition(":")[0] != "wikipedia":
        raise click.BadParameter("use wikipedia, or wikipedia:URL for another stream of its edits.")
    return spec


_LIVE_OPTIONS = {
    "languages": click.option(
        "--language",
        "languages",
        multiple=True,
        metavar="CODE,...",
        callback=split_lists,
        help="Drop the posts that declare only other languages.",
    ),
    "record": click.option(
        "--record",
        metavar="FILE.jsonl",
        callback=check_jsonl_name,
        help="Add all that the feeds bring to a file, which can be an input later.",
    ),
    "replay_speed": click.option(
        "--replay-speed",
        type=click.FloatRange(0, 1e9, min_open=True),
        metavar="N",
        help="Play the files as a feed, at N times their own pace.",
    ),
    "corroborate": click.option(
        "--corroborate",
        metavar="wikipedia",
        callback=_check_corroboration,
        help="Mark and promote a story when edits burst on a page about it.",
    ),
    "webhook": click.option(
        "--webhook",
        metavar="URL|env:NAME",
        help="Also send each alert to Slack, or to a receiver of its form.",
    ),
    "kafka_options": kafka_option,
}
live_options = option_group("live", _LIVE_OPTIONS)


_TOP, _TOP_PER_PERIOD, _TOP_OF_DEMO = 10, 3, 5
_STANDARD_OUTPUT = "-"


@click.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--demo", is_flag=True, help="Use a day of fictional posts instead of an input.")
@click.option(
    "--out",
    metavar="FILE",
    help="Also write a row for each post: .jsonl, .csv, .parquet, .xlsx, or - for standard output.",
)
@click.option(
    "--stories",
    "stories_file",
    metavar="FILE",
    help="Also write a row for each story, in the same formats: all that are kept, or the --top.",
)
@click.option(
    "--alerts", metavar="FILE", help="Also write each alert as it is raised, in the same formats."
)
@click.option(
    "--report", metavar="FILE.html", help="Also write a web page of the stories' timelines."
)
@click.option(
    "--top",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="How many stories to show.  [default: 10, or 3 with --per]",
)
@selection_options
@click.option(
    "--sensitivity",
    type=float,
    metavar="N",
    help="From 0.25, for few and sure alerts, to 4, for many and early ones.  [default: 1]",
)
@click.option(
    "--serve", is_flag=True, help="After the input, answer `rainband call novelty` until stopped."
)
@live_options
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
    **given: Any,
) -> ExitStatus:
    """Find the news in posts, and the first post about each event.

    An INPUT is a file of posts, a pattern such as 'day-*.jsonl.gz', - for standard input, or a
    feed: bluesky, mastodon:HOST, wikimedia, rss:URL, kafka://HOST:PORT/TOPIC or listen:PORT.
    Any file may be at hdfs://NAMENODE/PATH. When an event takes off, an alert goes to standard
    error. With --state and no INPUT, it shows the stories that the state has.
    """
    if report is not None and not report.lower().endswith((".html", ".htm")):
        raise click.UsageError("End the name after --report in .html.")
    with fast_imports():
        from rainband.apps.stories.options import FeedOptions, StoriesOptions
        from rainband.apps.stories.selection import Selection
        from rainband.cli.outputs import check_output
        from rainband.cli.stories_runner import StoriesRunner
        from rainband.connectors.feeds import is_feed
        from rainband.formats.inputs import find_inputs

    _check_inputs(inputs, has_ui=bool(deployment.ui))
    if (demo and inputs) or not (demo or inputs or deployment.state):
        raise click.UsageError("Give files of posts, feeds such as bluesky, or --demo.")
    if not (
        demo
        or inputs
        or "://" in str(deployment.state)
        or any(Path(str(deployment.state)).glob("*"))
    ):
        raise click.UsageError(f"There is no state in {deployment.state}: give files of posts.")
    if not (demo or inputs) and (out or alerts):
        raise click.UsageError(
            "--out and --alerts get only what new posts bring: give an input, or leave them out."
        )
    feeds = [name for name in inputs if is_feed(name)]
    chosen, sources = DetectorOptions(given), find_inputs(n for n in inputs if n not in feeds)
    settings = chosen.settings()
    outputs = [name for name in (out, stories_file, alerts, report, live["record"]) if name]
    if len({locate(name).resolve() for name in outputs}) < len(outputs):
        raise click.UsageError(
            "Give --out, --stories, --alerts and --record different places to write to."
        )
    files = [name for name in outputs if name != _STANDARD_OUTPUT]
    for name in files:
        check_output(locate(name), sources)
    usual_top = _TOP_PER_PERIOD if selection["per"] else _TOP_OF_DEMO if demo else _TOP
    options = StoriesOptions(
        is_demo=demo,
        live=FeedOptions(feeds=feeds, **live),
        reading=chosen.reading(),
        settings=settings,
        model_digest=_digest_of(model) if (model := settings.sentence_model) else None,
        threads=chosen.threads,
        workers=deployment.workers,
        serves=serve,
        top=usual_top if top is None else top,
        selection=Selection(**selection),
        lists_all=bool(stories_file) and top is None and not selection["per"],
        stories=stories_file,
        out=out,
        alerts=alerts,
        report=report,
    )
    for name in {out, alerts}.intersection(files) if deployment.state else ():
        if (path := locate(str(name))).suffix.lower() in (".parquet", ".xlsx"):  # They gain parts.
            files[files.index(str(name))] = str(path.with_stem(f"{path.stem}*"))
    return StoriesRunner(options, sources, deployment, files).run()


def _check_inputs(inputs: Sequence[str], *, has_ui: bool) -> None:
    """An address is not repeated, since it may hold a key."""
    from rainband.connectors.feeds.specs import FORMS, is_feed, resembles_feed

    for name in (each for each in inputs if not (is_feed(each) or any(iglob(each)))):  # noqa: PTH207
        if has_ui and name.isdecimal():
            raise click.UsageError(f"There is no file {name}. For a port, use --ui-address {name}.")
        if resembles_feed(name):
            raise click.UsageError(f"An input is neither a file nor a feed: use {FORMS}.")


def _digest_of(model: str) -> str:
    """Loading it here downloads it once, and tells of a mistake before any work is done."""
    from rainband.apps.stories.text.embedder import Embedder

    return Embedder(model).digest
