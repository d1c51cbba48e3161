"""The options that `stories` and `evaluate` share: how to read posts, and how to judge them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import F, column_options, day_first_option, encoding_option
from rainband.core.durations import parse_duration_secs
from rainband.fs import local_path, locate

if TYPE_CHECKING:
    from rainband.apps.stories.settings import DetectorSettings
    from rainband.connectors.posts import ReadOptions

_MAX_HORIZON_SECS = 10**12


def _parse_duration(_: object, __: object, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if (secs := parse_duration_secs(text.lower())) is None or secs > _MAX_HORIZON_SECS:
        raise click.BadParameter("use a number and one of s, m, h, d or w, as in 36h.")
    return timedelta(seconds=secs)


_OPTIONS = [
    click.option(
        "--method",
        type=click.Choice(["index", "semantic", "lsh"]),
        help="How to find a post's neighbours.  [default: index]",
    ),
    click.option(
        "--model",
        metavar="NAME|FOLDER",
        help="For --method semantic.  [default: Xenova/all-MiniLM-L6-v2]",
    ),
    click.option(
        "--window",
        type=int,
        metavar="POSTS",
        help="Compare a post with this many of the latest.  [default: 200000]",
    ),
    click.option(
        "--horizon",
        metavar="TIME",
        callback=_parse_duration,
        help="Do not compare posts that are further apart.  [default: 14d]",
    ),
    click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For --method lsh."
    ),
    click.option(
        "--threads",
        type=click.IntRange(1, 64),
        metavar="N",
        help="In each worker. It never changes a result.  [default: enough for all cores]",
    ),
    click.option(
        "--spellings",
        type=locate,
        metavar="FILE",
        help="Lines of 'word meaning' to respell a word, or 'word' to ignore it.",
    ),
    column_options("text", "id", "time", "author"),
    click.option(
        "--format",
        type=click.Choice(["json", "csv", "parquet", "feed", "lines"]),
        help="By default the content tells.",
    ),
    encoding_option,
    day_first_option,
]


def detector_options(command: F) -> F:
    """Add the options. The command gathers them with `**options`, for `DetectorOptions`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class DetectorOptions:
    given: dict[str, Any]

    def reading(self) -> "ReadOptions":
        from rainband.connectors.posts import ReadOptions

        columns = {
            key.removesuffix("_column"): name
            for key, name in self.given.items()
            if key.endswith("_column") and name is not None
        }
        return ReadOptions(columns, **self._pick("format", "encoding", "day_first"))

    def settings(self) -> "DetectorSettings":
        from rainband.apps.stories.settings import DetectorSettings
        from rainband.apps.stories.text.spellings import read_spellings

        spellings = read_spellings(path) if (path := self.given["spellings"]) else None
        local_path(self.given["model"] or "", "A model")
        chosen = self._pick("method", "model", "window", "horizon", "seed", "sensitivity")
        return DetectorSettings(spellings=spellings, **chosen)

    @property
    def threads(self) -> int | None:
        threads: int | None = self.given["threads"]
        return threads

    def _pick(self, *keys: str) -> dict[str, Any]:
        return {key: self.given[key] for key in keys if self.given.get(key) is not None}
