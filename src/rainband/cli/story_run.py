"""Runs the stories flow for a person at a terminal."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from rainband import UsageError
from rainband.apps.stories.job import stories
from rainband.apps.stories.options import NAME, Options
from rainband.apps.stories.reading import feeds_of
from rainband.cli.progress import showing_progress
from rainband.cli.terminal import ExitStatus, say
from rainband.cli.venue import Outcome, Venue, for_workers
from rainband.connectors.feeds import record_row
from rainband.connectors.files.sources import Source, find_sources
from rainband.core.places import Location, for_cluster
from rainband.core.printing import count_of

_SOURCES = ("files", "pipes", "feeds")


@dataclass
class StoryRun:
    options: Options
    inputs: Sequence[Source]
    venue: Venue
    outputs: Sequence[str]

    def __post_init__(self) -> None:
        live, has_pipe = self.options.live, any(each.is_pipe for each in self.inputs)
        for option, value in {"--record": live.record, "--corroborate": live.corroborate}.items():
            if value and not live.feeds:
                raise UsageError(f"{option} needs a live feed among the inputs, such as bluesky.")
        if live.replay_speed and not (self.inputs or self.options.is_demo):
            raise UsageError("--replay-speed needs a file among the inputs.")
        if live.feeds and has_pipe:
            raise UsageError("A pipe cannot be mixed with feeds: send its posts to listen:PORT.")
        if self.options.is_demo:
            say("These posts are fictional: every person, place and event in them is made up.")

    def run(self) -> ExitStatus:
        options, venue = self.options, self.venue
        stays = options.serves or bool(options.live.feeds)
        with ExitStack() as stack:
            if venue.cluster:
                options.inputs, options.prints = _paths(self.inputs, for_cluster), not stays
            else:
                self._prepare_here(stack)
            options.is_resumable = venue.state is not None
            config = options.as_config(has_pipe=any(each.is_pipe for each in self.inputs))
            progress = partial(showing_progress, [] if options.live.replay_speed else self.inputs)
            return venue.run(stories, config, self._conclude, is_endless=stays, progress=progress)

    def _prepare_here(self, stack: ExitStack) -> None:
        options, venue = self.options, self.venue
        if options.is_demo and options.live.replay_speed:
            options.is_demo, self.inputs = False, stack.enter_context(_demo_file())
        options.inputs = _paths(self.inputs, lambda path: for_workers(str(path.absolute())))
        if venue.state is None and feeds_of(options).acknowledges:
            venue.state = _lasting_folder(options.live.feeds)
            say(f"Posts that are acknowledged are kept in {venue.state}, for want of --state.")

    def _conclude(self, outcome: Outcome) -> None:
        say(_tally(outcome.metrics, self.options, outcome.secs))
        if self.outputs and (outcome.is_whole or self.options.is_live):
            say(f"Wrote {', '.join(self.outputs)}.")


@contextmanager
def _demo_file() -> Iterator[Sequence[Source]]:
    from rainband.apps.stories.demo import demo_posts

    with tempfile.TemporaryDirectory("-rainband") as folder:
        path = Path(folder, "demo.jsonl")
        path.write_bytes(msgspec.json.Encoder().encode_lines(list(map(record_row, demo_posts()))))
        yield find_sources([path])


def _lasting_folder(feeds: Sequence[str]) -> str:
    """The same command finds it again."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    listening = sorted(spec for spec in feeds if spec.startswith("listen"))
    return str(home / "rainband" / f"{NAME}-{crc32(' '.join(listening).encode()):08x}")


def _paths(inputs: Iterable[Source], spell: Callable[[Location], object]) -> dict[str, str | None]:
    return {each.name: str(spell(each.path)) if each.path else None for each in inputs}


def _tally(metrics: Mapping[str, Any], options: Options, secs: float) -> str:
    def of_sources(name: str) -> int:
        return sum(metrics.get(source, {}).get(name, 0) for source in _SOURCES)

    posts, repeats = metrics.get("posts", 0), metrics.get("repeated ids", 0)
    line = describe_mishaps(of_sources("bad records"), repeats, of_sources("unusable times"))
    may_overlap = len(options.inputs) > 1 or (options.inputs and options.is_resumable)
    if may_overlap and 10 * repeats > posts:
        line += ". That is right if the files overlap"
        line += ". If each numbers its own rows, pass --id-column=''"
    if options.is_resumable:
        return f"{count_of(posts, 'post')} so far, after a run of {secs:.1f} s{line}."
    return f"{count_of(posts, 'post')} in {secs:.1f} s{line}."


def describe_mishaps(bad_records: int, repeats: int, unusable_times: int) -> str:
    mishaps = [
        (bad_records, "bad record", "skipped"),
        (repeats, "repeated id", "dropped"),
        (unusable_times, "unusable time", "ignored"),
    ]
    return "".join(f"; {count_of(number, what)} {fate}" for number, what, fate in mishaps if number)
