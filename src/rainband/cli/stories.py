"""`rainband stories`."""

import sys
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.posts_options import PostsOptions, posts_options
from rainband.cli.terminal import ExitStatus, count_of, say

if TYPE_CHECKING:
    from rainband.connectors.posts import Event

_DEMO_STORIES = 5


@click.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option("--demo", is_flag=True, help="Use a day of fictional posts instead of an input.")
@click.option(
    "--out",
    metavar="FILE",
    help="Also write a row for each post: .jsonl, .csv, .parquet, or - for standard output.",
)
@click.option(
    "--top",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="How many stories to show.  [default: 10]",
)
@posts_options
def stories(
    inputs: tuple[str, ...], demo: bool, out: str | None, top: int | None, **options: Any
) -> ExitStatus:
    """Find the emerging stories in posts, and the first post of each.

    An INPUT is a file of posts, a pattern such as 'day-*.jsonl.gz', or - for standard input.
    """
    if demo == bool(inputs):
        raise click.UsageError("Give either files of posts (- for standard input) or --demo.")
    from rainband.cli.detection import Detection
    from rainband.connectors.posts import PostReader

    chosen = PostsOptions(options)
    reader = PostReader(*inputs, options=chosen.reading())
    detection = Detection(reader, _demo_blocks() if demo else reader.blocks())

    from rainband.apps.stories import Verdict
    from rainband.cli.story_view import show_stories
    from rainband.connectors.files.output import STANDARD_OUTPUT, open_output

    with closing(open_output(out, Verdict, reader.sources)) as output:
        detection.run(detector := chosen.detector(), output.write)
        complete = not (detection.stopped or detection.damage)
        if path := output.publish(complete=complete):
            rows = count_of(detector.posts, "row")
            say(f"Wrote {rows} to {path}." if complete else f"Wrote only {rows}, to {path}.")
    if top := (_DEMO_STORIES if demo else 10) if top is None else top:
        show_stories(detector.top(top), sys.stderr if out == STANDARD_OUTPUT else sys.stdout)
    if detection.damage:
        raise detection.damage
    return ExitStatus.INTERRUPTED if detection.stopped else ExitStatus.OK


def _demo_blocks() -> "list[list[Event]]":
    from rainband.apps.stories.demo import demo_posts

    say("These posts are fictional: every person, place and event in them is made up.")
    return [[*demo_posts()]]
