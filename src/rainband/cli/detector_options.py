"""Options that `stories` and `evaluate` share: how to read posts, and the detector's settings."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.options import F, column_options, day_first_option, encoding_option, sheet_option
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
        help="How to search for a post's nearest neighbour.  [default: index]",
    ),
    click.option(
        "--model",
        metavar="NAME|FOLDER",
        help="Embedding model for --method semantic.  [default: Xenova/all-MiniLM-L6-v2]",
    ),
    click.option(
        "--window",
        type=int,
        metavar="POSTS",
        help="Compare each post with this many of the latest posts.  [default: 200000]",
    ),
    click.option(
        "--horizon",
        metavar="TIME",
        callback=_parse_duration,
        help="Do not compare posts that are further apart than this.  [default: 14d]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="Random seed for --method lsh.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1, 64),
        metavar="N",
        help="Threads per worker. Does not affect results.  [default: enough for all cores]",
    ),
    click.option(
        "--spellings",
        type=locate,
        metavar="FILE",
        help="Word list: the line 'word replacement' respells a word, and 'word' alone ignores it.",
    ),
    column_options("text", "id", "time", "author"),
    click.option(
        "--format",
        type=click.Choice(["json", "csv", "parquet", "feed", "lines"]),
        help="Format of the input files.  [default: detected from the content]",
    ),
    encoding_option,
    sheet_option,
    day_first_option,
]


def detector_options(command: F) -> F:
    """Add the options. The command collects their values and builds `DetectorOptions`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class DetectorOptions:
    """The values of the options, by parameter name."""

    values: dict[str, Any]

    def read_options(self) -> "ReadOptions":
        from rainband.connectors.posts import ReadOptions

        columns = {
            key.removesuffix("_column"): name
            for key, name in self.values.items()
            if key.endswith("_column") and name is not None
        }
        return ReadOptions(columns, **self._pick("format", "encoding", "day_first", "sheet"))

    def settings(self) -> "DetectorSettings":
        from rainband.apps.stories.settings import DetectorSettings
        from rainband.apps.stories.text.spellings import read_spellings

        spellings = read_spellings(path) if (path := self.values["spellings"]) else None
        local_path(self.values["model"] or "", "A model")
        overrides = self._pick("method", "model", "window", "horizon", "seed", "sensitivity")
        return DetectorSettings(spellings=spellings, **overrides)

    @property
    def threads(self) -> int | None:
        threads: int | None = self.values["threads"]
        return threads

    def _pick(self, *keys: str) -> dict[str, Any]:
        return {key: self.values[key] for key in keys if self.values.get(key) is not None}
