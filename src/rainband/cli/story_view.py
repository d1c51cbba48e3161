"""Stories, as a person reads them in a terminal."""

from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

from rainband.apps.stories import Post, Story
from rainband.cli.terminal import count_of, printable, say

_SHOWN_CHARACTERS = 320
_INDENT = " " * 4


def show_stories(stories: Sequence[Story], file: TextIO) -> None:
    if not stories:
        say("No stories: no two posts were about the same thing.")
    console = Console(file=file, highlight=False)
    for rank, story in enumerate(stories, 1):
        facts = [count_of(story.size, "post"), count_of(story.authors, "author")]
        if story.peak_time:
            facts.append(
                f"peak of {story.growth:,.0f} an hour at {story.peak_time:%Y-%m-%d %H:%M} UTC"
            )
        lines = [Text(", ".join(facts)), *_quote("First", story.first_post)]
        if story.typical_post.text != story.first_post.text:
            lines += _quote("Typical", story.typical_post)
        console.print()
        console.print(
            Text(f"{rank:>2}. {_one_line(', '.join(story.key_words))}", "bold"), soft_wrap=True
        )
        for line in lines:
            for part in (
                line.wrap(console, console.width - len(_INDENT)) if file.isatty() else [line]
            ):
                console.print(Text(_INDENT) + part, soft_wrap=True)


def _quote(label: str, post: Post) -> list[Text]:
    facts = [f"{post.time:%Y-%m-%d %H:%M}" if post.time else None, post.author, post.link or f"id {post.id}"]
    source = Text.assemble(
        (f"{label}: ", "cyan"), (_one_line(", ".join(filter(None, facts))), "dim")
    )
    return [source, Text(f'"{_one_line(post.text)}"')]


def _one_line(text: str) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[:_SHOWN_CHARACTERS]}..."
