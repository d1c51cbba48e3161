"""`rainband stories`."""

from collections.abc import Sequence
from glob import iglob
from pathlib import Path
from typing import Any

import click

from rainband.cli.live_options import live_options
from rainband.cli.posts_options import PostsOptions, posts_options
from rainband.cli.selection_options import selection_options
from rainband.cli.terminal import ExitStatus
from rainband.cli.venue import Venue, quick_imports, venue_options
from rainband.core.places import locate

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
@posts_options
@venue_options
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
    venue: Venue,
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
    with quick_imports():
        from rainband.apps.stories.options import Live, Options
        from rainband.apps.stories.selection import Selection
        from rainband.cli.outputs import check_output
        from rainband.cli.story_run import StoryRun
        from rainband.connectors.feeds import is_feed
        from rainband.connectors.files.sources import find_sources

    _check_inputs(inputs, has_ui=bool(venue.ui))
    if (demo and inputs) or not (demo or inputs or venue.state):
        raise click.UsageError("Give files of posts, feeds such as bluesky, or --demo.")
    if not (demo or inputs or "://" in str(venue.state) or any(Path(str(venue.state)).glob("*"))):
        raise click.UsageError(f"There is no state in {venue.state}: give files of posts.")
    if not (demo or inputs) and (out or alerts):
        raise click.UsageError(
            "--out and --alerts get only what new posts bring: give an input, or leave them out."
        )
    feeds = [name for name in inputs if is_feed(name)]
    chosen, sources = PostsOptions(given), find_sources(n for n in inputs if n not in feeds)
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
    options = Options(
        is_demo=demo,
        live=Live(feeds=feeds, **live),
        reading=chosen.reading(),
        settings=settings,
        model_digest=_digest_of(model) if (model := settings.sentence_model) else None,
        threads=chosen.threads,
        workers=venue.workers,
        serves=serve,
        top=usual_top if top is None else top,
        selection=Selection(**selection),
        lists_all=bool(stories_file) and top is None and not selection["per"],
        stories=stories_file,
        out=out,
        alerts=alerts,
        report=report,
    )
    for name in {out, alerts}.intersection(files) if venue.state else ():
        if (path := locate(str(name))).suffix.lower() in (".parquet", ".xlsx"):  # They gain parts.
            files[files.index(str(name))] = str(path.with_stem(f"{path.stem}*"))
    return StoryRun(options, sources, venue, files).run()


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
    from rainband.apps.stories.semantic.embedding import Embedder

    return Embedder(model).identity
