"""`rainband stories`."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.posts_options import PostsOptions, posts_options
from rainband.cli.terminal import ExitStatus, count_of, say

if TYPE_CHECKING:
    from rainband.connectors.posts import Event

_DEMO_STORIES = 5
_STANDARD_OUTPUT = "-"


@click.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--demo", is_flag=True, help="Use a day of fictional posts instead of an input.")
@click.option(
    "--out",
    metavar="FILE",
    help="Also write a row for each post: .jsonl, .csv, .parquet, or - for standard output.",
)
@click.option(
    "--alerts",
    metavar="FILE",
    help="Also write each alert as it is raised: .jsonl, or - for standard output.",
)
@click.option(
    "--report", metavar="FILE.html", help="Also write a web page of the stories' timelines."
)
@click.option(
    "--top",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="How many stories to show.  [default: 10]",
)
@posts_options
def stories(
    inputs: tuple[str, ...],
    demo: bool,
    out: str | None,
    alerts: str | None,
    report: str | None,
    top: int | None,
    **options: Any,
) -> ExitStatus:
    """Find the emerging stories in posts, and the first post of each.

    An INPUT is a file of posts, a pattern such as 'day-*.jsonl.gz', or - for standard input.
    When a story takes off, an alert goes to standard error.
    """
    if demo == bool(inputs):
        raise click.UsageError("Give either files of posts (- for standard input) or --demo.")
    _check_names(out, alerts, report)
    from rainband.cli.detection import Detection
    from rainband.connectors.posts import PostReader

    chosen = PostsOptions(options)
    reader = PostReader(*inputs, options=chosen.reading())
    detection = Detection(reader, _demo_blocks() if demo else reader.blocks())

    from rainband.apps.stories import Verdict
    from rainband.apps.stories.report import report_page
    from rainband.cli.alert_desk import AlertDesk
    from rainband.cli.live_file import LiveFile
    from rainband.cli.story_view import show_stories
    from rainband.connectors.files.output import open_output
    from rainband.connectors.files.writing.stdout_sink import print_lines

    with ExitStack() as stack:

        def writer(name: str | None) -> Callable[[bytes], None] | None:
            if name is None or name == _STANDARD_OUTPUT:
                return print_lines if name else None
            file = LiveFile(Path(name).expanduser(), reader.sources)
            return stack.enter_context(closing(file)).write

        output = stack.enter_context(closing(open_output(out, Verdict, reader.sources)))
        desk, write_report = AlertDesk(writer(alerts)), writer(report)
        detection.run(detector := chosen.detector(), output.write, desk.announce)
        complete = not (detection.stopped or detection.damage)
        if complete:
            desk.announce([])  # A run with no alerts leaves an empty file.
        if path := output.publish(complete=complete):
            rows = count_of(detector.posts, "row")
            say(f"Wrote {rows} to {path}." if complete else f"Wrote only {rows}, to {path}.")
        top = (_DEMO_STORIES if demo else 10) if top is None else top
        best = detector.top(top) if top else []
        if write_report:
            write_report(report_page(best, desk.latest, detector.posts).encode())
            say(f"Wrote the report to {report}.")
    if top:
        show_stories(best, sys.stderr if _STANDARD_OUTPUT in (out, alerts) else sys.stdout)
    if detection.damage:
        raise detection.damage
    return ExitStatus.INTERRUPTED if detection.stopped else ExitStatus.OK


def _check_names(out: str | None, alerts: str | None, report: str | None) -> None:
    if alerts not in (None, _STANDARD_OUTPUT) and not str(alerts).lower().endswith(
        (".jsonl", ".ndjson")
    ):
        raise click.UsageError(
            "End the name after --alerts in .jsonl, or use - for standard output."
        )
    if report is not None and not report.lower().endswith((".html", ".htm")):
        raise click.UsageError("End the name after --report in .html.")
    if out and alerts and Path(out).expanduser().resolve() == Path(alerts).expanduser().resolve():
        raise click.UsageError("Give --out and --alerts different places to write to.")


def _demo_blocks() -> "list[list[Event]]":
    from rainband.apps.stories.demo import demo_posts

    say("These posts are fictional: every person, place and event in them is made up.")
    return [[*demo_posts()]]
