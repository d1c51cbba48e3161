"""`rainband stories`."""

from typing import Any

import click

from rainband.cli.posts_options import PostsOptions, posts_options
from rainband.cli.terminal import ExitStatus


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
    default=10,
    metavar="N",
    help="How many stories to show.  [default: 10]",
)
@posts_options
def stories(
    inputs: tuple[str, ...], demo: bool, out: str | None, top: int, **options: Any
) -> ExitStatus:
    """Find the emerging stories in posts, and the first post of each.

    An INPUT is a file of posts, a pattern such as 'day-*.jsonl.gz', or - for standard input.
    """
    if demo == bool(inputs):
        raise click.UsageError("Give either files of posts (- for standard input) or --demo.")
    from rainband.cli.stories_job import find_stories

    return find_stories(inputs, out, top, PostsOptions(options))
