"""Prints stories and alerts to a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from typing import TextIO

import click

from rainband.apps.stories.results import Alert, Corroborated, Corroboration, RunSummary, Story
from rainband.apps.stories.views.report import explanation
from rainband.connectors.posts.post import Post
from rainband.core.terminal import count_of, discard_output, printable

_SHOWN_CHARACTERS = 320
_ERASE_LINE = "\r\x1b[2K"
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def show_stories(summary: RunSummary, file: TextIO, *, with_feeds: bool) -> None:
    for story in summary.stories:
        if story.period and story.rank == 1:
            _show(click.style(f"\nFrom {story.period:%A %Y-%m-%d}", underline=True), file)
        words = _one_line(", ".join(story.key_words))
        title = click.style(f"{story.rank:>2}. {words}", bold=True)
        lines = [f"\n{title}", _totals(story), *_wrapped(explanation(story), file)]
        if with_feeds and story.feeds:
            lines.append(f"On {_one_line(', '.join(story.feeds))}")
        if story.corroboration:
            lines.append(_edits(story.corroboration))
        _show("\n    ".join([*lines, *_quotes(story, file)]), file)
    if summary.note:
        _show(f"\n{printable(summary.note)}", sys.stderr)
    elif not summary.stories:
        _show("There are no stories to show.", sys.stderr)


def show_alert(alert: Alert, file: TextIO) -> None:
    label = "Update" if alert.is_update else "Alert"
    label += f" {alert.time:%Y-%m-%d %H:%M} UTC:" if alert.time else ":"
    title = f"{click.style(label, fg='yellow', bold=True)} {_one_line(', '.join(alert.key_words))}"
    totals = f"{count_of(alert.size, 'post')}, {count_of(alert.authors, 'author')}"
    if alert.age is not None:
        totals += f", {_format_duration(alert.age)} since the first post"
    totals += f", strength {alert.strength:.1f}"
    _show("\n    ".join([title, totals, *_quotes(alert, file)]) + "\n", file)


def show_corroboration(corroborated: Corroborated, file: TextIO) -> None:
    label = click.style("Corroborated:", fg="green", bold=True)
    key_words = _one_line(", ".join(corroborated.key_words))
    _show(f"{label} {key_words}\n    {_edits(corroborated.corroboration)}\n", file)


def _edits(burst: Corroboration) -> str:
    totals = f"{count_of(burst.edits, 'edit')} by {count_of(burst.editors, 'editor')}"
    return _one_line(f'Wikipedia: {totals} to "{burst.title}", {burst.link}')


def _show(text: str, file: TextIO) -> None:
    if sys.__stderr__ and sys.__stderr__.isatty():  # Erase another process's progress bar.
        print(_ERASE_LINE, end="", file=sys.__stderr__, flush=True)
    try:
        click.echo(text, file)
    except BrokenPipeError:
        discard_output()  # Keep running: an output file may still need its rows.


def _format_duration(span: timedelta) -> str:
    secs = span.total_seconds()
    unit = next((name for name, length in _UNITS.items() if secs >= 2 * length), "second")
    return count_of(round(secs / _UNITS.get(unit, 1)), unit)


def _quotes(story: Story | Alert, file: TextIO) -> Iterator[str]:
    yield from _quote("First", story.first_post, file)
    if story.typical_post.text != story.first_post.text:
        yield from _quote("Typical", story.typical_post, file)


def _totals(story: Story) -> str:
    totals = f"{count_of(story.size, 'post')}, {count_of(story.authors, 'author')}"
    if story.peak_time is None:
        return totals
    return (
        f"{totals}, {story.growth:,.0f} of them in the hour to {story.peak_time:%Y-%m-%d %H:%M} UTC"
    )


def _quote(label: str, post: Post, file: TextIO) -> Iterator[str]:
    time = f"{post.time:%Y-%m-%d %H:%M}" if post.time else None
    source = _one_line(", ".join(filter(None, [time, post.author, post.link or f"id {post.id}"])))
    yield click.style(f"{label}: ", fg="cyan") + click.style(source, dim=True)
    yield from _wrapped(f'"{_one_line(post.text)}"', file)


def _wrapped(text: str, file: TextIO) -> list[str]:
    width = shutil.get_terminal_size().columns if file.isatty() else 2 * _SHOWN_CHARACTERS
    return textwrap.wrap(text, max(width - 5, 20))


def _one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."
