"""The options of `rainband stories` that choose which stories and alerts are shown."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from rainband.cli.options import option_group, split_lists


def _parse_time(_: object, __: object, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write it as 2024-03-14, or as 2024-03-14T09:30+01:00.") from None
    return time.replace(tzinfo=time.tzinfo or UTC)


def _names(option: str, help_: str) -> Callable[..., Any]:
    metavar = "WORD|@ACCOUNT,..."
    return click.option(option, multiple=True, metavar=metavar, callback=split_lists, help=help_)


_OPTIONS = {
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
    "watch": _names("--watch", "Show only stories and alerts about these words, or by these."),
    "mute": _names("--mute", "Show none about these words, or mostly by these accounts."),
}
selection_options = option_group("selection", _OPTIONS)
