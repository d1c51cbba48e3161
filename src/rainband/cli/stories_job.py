"""Runs the stories topology for a person at a terminal."""

import gc
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing

import rainband
from rainband.apps.stories import StoryDetector, Verdict
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.topology import BATCH_POSTS, stories_topology
from rainband.cli.posts_options import PostsOptions
from rainband.cli.progress import showing_progress
from rainband.cli.story_view import show_stories
from rainband.cli.terminal import ExitStatus, count_of, say
from rainband.connectors.files.output import STANDARD_OUTPUT, open_output
from rainband.connectors.posts import DamagedInputError, Event, PostReader
from rainband.connectors.read_ahead import ReadAhead


def find_stories(
    inputs: Sequence[str], out: str | None, top: int, options: PostsOptions
) -> ExitStatus:
    """With no inputs, use the demo's posts."""
    reader = PostReader(*inputs, options=options.reading())
    with ExitStack() as stack:
        output = out and stack.enter_context(closing(open_output(out, Verdict, reader.sources)))
        detector = options.detector()
        blocks: Iterable[list[Event]] = reader.blocks()
        if not inputs:
            blocks = [[*demo_posts()]]
            say("These posts are fictional: every person, place and event in them is made up.")
        stopped, damage = detect(
            blocks, reader, detector, output.write if output else lambda _: None
        )
        complete = not (stopped or damage)
        if output and (path := output.publish(complete=complete)):
            say(
                f"Wrote {count_of(detector.posts, 'row')} to {path}{'' if complete else ' (incomplete)'}."
            )
    if top:
        show_stories(detector.top(top), sys.stderr if out == STANDARD_OUTPUT else sys.stdout)
    if damage:
        raise damage
    return ExitStatus.INTERRUPTED if stopped else ExitStatus.OK


def detect(
    blocks: Iterable[list[Event]],
    reader: PostReader,
    detector: StoryDetector,
    write: Callable[[list[Verdict]], object],
) -> tuple[bool, DamagedInputError | None]:
    """Return whether the job was stopped early, and any damage that cut its input short."""
    # Posts hold no cycles, and searching hundreds of thousands of objects for some is slow.
    gc.freeze()
    gc.set_threshold(100_000)
    began = time.perf_counter()
    events = ReadAhead(blocks, BATCH_POSTS)
    with showing_progress(reader, lambda: detector.posts):
        report = rainband.run(stories_topology(events, detector, write))
    if events.error and not isinstance(events.error, DamagedInputError):
        raise events.error
    notes = [
        f"{count_of(number, what)} {fate}"
        for number, what, fate in [
            (reader.bad_records, "bad record", "skipped"),
            (detector.repeats, "repeated id", "dropped"),
            (reader.unusable_times, "unusable time", "ignored"),
        ]
        if number
    ]
    summary = f"{count_of(detector.posts, 'post')} in {time.perf_counter() - began:.1f} s"
    say("; ".join([summary, *notes]) + ".")
    return report.stopped, events.error if isinstance(events.error, DamagedInputError) else None
