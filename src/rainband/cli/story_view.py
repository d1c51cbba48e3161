"""Stories and alerts, as a person reads them in a terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TextIO

import click

from rainband.apps.stories import Alert, Post, Story
from rainband.cli.terminal import count_of, say
from rainband.core.printing import printable

_SHOWN_CHARACTERS = 320
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def show_stories(stories: Sequence[Story], file: TextIO) -> None:
    if not stories:
        say("No stories: no two posts were about the same thing.")
    for rank, story in enumerate(stories, 1):
        title = click.style(f"{rank:>2}. {_one_line(', '.join(story.key_words))}", bold=True)
        click.echo("\n    ".join([f"\n{title}", _growth(story), *_quotes(story, file)]), file)


def show_alert(alert: Alert, file: TextIO) -> None:
    label = f"Alert {alert.time:%Y-%m-%d %H:%M} UTC:" if alert.time else "Alert:"
    title = f"{click.style(label, fg='yellow', bold=True)} {_one_line(', '.join(alert.key_words))}"
    totals = f"{count_of(alert.size, 'post')}, {count_of(alert.authors, 'author')}"
    if alert.age is not None:
        totals += f", {_roughly(alert.age)} since it began"
    click.echo("\n    ".join([title, totals, *_quotes(alert, file)]) + "\n", file)


def _roughly(span: timedelta) -> str:
    secs = span.total_seconds()
    unit = next((name for name, length in _UNITS.items() if secs >= 2 * length), "second")
    return count_of(round(secs / _UNITS.get(unit, 1)), unit)


def _quotes(story: Story | Alert, file: TextIO) -> Iterator[str]:
    width = shutil.get_terminal_size().columns if file.isatty() else 2 * _SHOWN_CHARACTERS
    yield from _quote("First", story.first_post, width)
    if story.typical_post.text != story.first_post.text:
        yield from _quote("Typical", story.typical_post, width)


def _growth(story: Story) -> str:
    totals = f"{count_of(story.size, 'post')}, {count_of(story.authors, 'author')}"
    if story.peak_time is None:
        return totals
    return f"{totals}, growth {story.growth:,.0f} at {story.peak_time:%Y-%m-%d %H:%M} UTC"


def _quote(label: str, post: Post, width: int) -> Iterator[str]:
    time = f"{post.time:%Y-%m-%d %H:%M}" if post.time else None
    source = _one_line(", ".join(filter(None, [time, post.author, post.link or f"id {post.id}"])))
    yield click.style(f"{label}: ", fg="cyan") + click.style(source, dim=True)
    yield from textwrap.wrap(f'"{_one_line(post.text)}"', max(width - 5, 20))


def _one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."
