"""Stories and alerts, as a person reads them in a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TextIO

import click

from rainband.apps.stories.results import Alert, Corroborated, Corroboration, Story
from rainband.connectors.posts.post import Post
from rainband.core.printing import count_of, discard_output, printable

_SHOWN_CHARACTERS = 320
_ERASE_LINE = "\r\x1b[2K"
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def show_stories(stories: Sequence[Story], file: TextIO, *, with_feeds: bool) -> None:
    if not stories:
        _show("No stories: no two posts were about the same thing.", sys.stderr)
    for rank, story in enumerate(stories, 1):
        title = click.style(f"{rank:>2}. {_one_line(', '.join(story.key_words))}", bold=True)
        lines = [f"\n{title}", _growth(story)]
        if with_feeds and story.feeds:
            lines.append(f"On {_one_line(', '.join(story.feeds))}")
        if story.corroboration:
            lines.append(_edits(story.corroboration))
        _show("\n    ".join([*lines, *_quotes(story, file)]), file)


def show_alert(alert: Alert, file: TextIO) -> None:
    label = f"Alert {alert.time:%Y-%m-%d %H:%M} UTC:" if alert.time else "Alert:"
    title = f"{click.style(label, fg='yellow', bold=True)} {_one_line(', '.join(alert.key_words))}"
    totals = f"{count_of(alert.size, 'post')}, {count_of(alert.authors, 'author')}"
    if alert.age is not None:
        totals += f", {_roughly(alert.age)} since it began"
    _show("\n    ".join([title, totals, *_quotes(alert, file)]) + "\n", file)


def show_corroboration(news: Corroborated, file: TextIO) -> None:
    label = click.style("Corroborated:", fg="green", bold=True)
    key_words = _one_line(", ".join(news.key_words))
    _show(f"{label} {key_words}\n    {_edits(news.corroboration)}\n", file)


def _edits(burst: Corroboration) -> str:
    totals = f"{count_of(burst.edits, 'edit')} by {count_of(burst.editors, 'editor')}"
    return _one_line(f'Wikipedia: {totals} to "{burst.title}", {burst.link}')


def _show(text: str, file: TextIO) -> None:
    if sys.__stderr__ and sys.__stderr__.isatty():  # Another process may have a progress bar there.
        print(_ERASE_LINE, end="", file=sys.__stderr__, flush=True)
    try:
        click.echo(text, file)
    except BrokenPipeError:
        discard_output()  # A file may still be waiting for its rows.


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
