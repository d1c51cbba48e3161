"""Runs the job of `rainband stories`, with a progress bar and a closing summary."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any
from zlib import crc32

import msgspec

from rainband import UsageError
from rainband.apps.stories.job import stories
from rainband.apps.stories.options import NAME, StoriesOptions
from rainband.apps.stories.sources import feed_source
from rainband.cli.deployment import DeploymentOptions, JobSummary, TaskMetrics, path_for_workers
from rainband.cli.progress import Progress, progress_bar
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.connectors.feeds import record_row
from rainband.core.terminal import count_of
from rainband.formats.inputs import InputFile, find_inputs
from rainband.fs import Location, path_for_cluster
from rainband.fs.local import state_folder
from rainband.fs.temporary import temporary_folder

_SOURCES = ("files", "pipes", "feeds")


@dataclass
class StoriesRunner:
    """Checks that the options fit together, then runs the stories flow."""

    options: StoriesOptions
    inputs: Sequence[InputFile]
    deployment: DeploymentOptions
    outputs: Sequence[str]

    def __post_init__(self) -> None:
        live, has_pipe = self.options.live, any(source.is_pipe for source in self.inputs)
        for option, value in {"--record": live.record, "--corroborate": live.corroborate}.items():
            if value and not live.feeds:
                raise UsageError(f"{option} needs a live feed among the inputs, such as bluesky.")
        if live.replay_speed and not (self.inputs or self.options.is_demo):
            raise UsageError("--replay-speed needs a file among the inputs.")
        if live.feeds and has_pipe:
            raise UsageError("A pipe cannot be mixed with feeds: send its posts to listen:PORT.")
        if self.options.is_demo:
            print_stderr(
                "These posts are fictional: every person, place and event in them is made up."
            )

    def run(self) -> ExitStatus:
        options, deployment = self.options, self.deployment
        is_unbounded = options.serves or bool(options.live.feeds)
        with ExitStack() as stack:
            if deployment.cluster:
                options.inputs = _paths(self.inputs, path_for_cluster)
                options.prints = not is_unbounded
            else:
                self._prepare_embedded(stack)
            options.is_resumable = deployment.state is not None
            config = options.as_config(has_pipe=any(source.is_pipe for source in self.inputs))
            inputs = [] if options.live.replay_speed else self.inputs
            progress = partial(_progress_bar, inputs, is_unbounded)
            return deployment.run(
                stories, config, self._print_summary, is_unbounded=is_unbounded, progress=progress
            )

    def _prepare_embedded(self, stack: ExitStack) -> None:
        options, deployment = self.options, self.deployment
        if options.is_demo and options.live.replay_speed:
            options.is_demo, self.inputs = False, stack.enter_context(_demo_file())
        options.inputs = _paths(self.inputs, lambda path: path_for_workers(str(path.absolute())))
        if deployment.state is None and feed_source(options).acknowledges:
            deployment.state = _default_state_folder(options.live.feeds)
            print_stderr(
                f"No --state was given, so acknowledged posts are saved in {deployment.state}."
            )

    def _print_summary(self, summary: JobSummary) -> None:
        print_stderr(_summary_line(summary.metrics, self.options, summary.elapsed_secs))
        if self.outputs and (summary.is_complete or self.options.is_live):
            print_stderr(f"Wrote {', '.join(self.outputs)}.")


@contextmanager
def _demo_file() -> Iterator[Sequence[InputFile]]:
    from rainband.apps.stories.demo import demo_posts

    with temporary_folder() as folder:
        path = folder / "demo.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(list(map(record_row, demo_posts()))))
        yield find_inputs([path])


def _default_state_folder(feeds: Sequence[str]) -> str:
    """Return a state folder that depends only on the `listen` feeds, so a rerun finds it."""
    listening = sorted(spec for spec in feeds if spec.startswith("listen"))
    return str(state_folder() / f"{NAME}-{crc32(' '.join(listening).encode()):08x}")


def _paths(
    inputs: Iterable[InputFile], format_path: Callable[[Location], object]
) -> dict[str, str | None]:
    return {
        source.name: str(format_path(source.path)) if source.path else None for source in inputs
    }


def _summary_line(metrics: Mapping[str, Any], options: StoriesOptions, elapsed_secs: float) -> str:
    def source_total(name: str) -> int:
        return sum(metrics.get(source, {}).get(name, 0) for source in _SOURCES)

    posts, repeats = metrics.get("posts", 0), metrics.get("repeated ids", 0)
    line = describe_input_problems(
        source_total("bad records"), repeats, source_total("unusable times")
    )
    if empty := source_total("empty texts"):
        line += f"; {count_of(empty, 'post')} without a text (see --text-column)"
    if inputs := source_total("inputs without authors"):
        line += f"; no author column in {count_of(inputs, 'input')} (see --author-column)"
    if gaps := sum(lag["gaps"] for lag in metrics.get("feeds", {}).get("lag", {}).values()):
        line += f"; posts may be missing from {count_of(gaps, 'gap')} in the feeds"
    may_overlap = len(options.inputs) > 1 or (options.inputs and options.is_resumable)
    if may_overlap and 10 * repeats > posts:
        line += ". That is expected if the files overlap"
        line += ". If each file numbers its own rows, pass --id-column=''"
    if options.is_resumable:
        return f"{count_of(posts, 'post')} so far, after a run of {elapsed_secs:.1f} s{line}."
    return f"{count_of(posts, 'post')} in {elapsed_secs:.1f} s{line}."


def describe_input_problems(bad_records: int, repeats: int, unusable_times: int) -> str:
    """Return a clause such as "; 2 bad records skipped" for each count that is not zero."""
    problems = [
        (bad_records, "bad record", "skipped"),
        (repeats, "repeated id", "dropped"),
        (unusable_times, "unusable time", "ignored"),
    ]
    return "".join(
        f"; {count_of(number, noun)} {action}" for number, noun, action in problems if number
    )


def _progress_bar(
    inputs: Sequence[InputFile], is_unbounded: bool, metrics: TaskMetrics
) -> AbstractContextManager[None]:
    files = [source for source in inputs if not source.is_pipe]
    if sys.stdout.isatty() and not files:
        return nullcontext()  # Rows streamed to the same terminal would garble the bar.
    total_bytes = sum(source.size for source in files) if sys.stderr.isatty() else 0

    def measure() -> Progress:
        current = {name: value for task in metrics() for name, value in task.items()}
        file_metrics = current.get("files", {})
        if (total := file_metrics.get("events")) is None and files:
            return Progress(file_metrics.get("bytes read", 0), total_bytes, "Reading")
        read = file_metrics.get("events read", 0)
        if read == total and len(files) == len(inputs) and not is_unbounded:
            return Progress(0, None, "Ranking the stories")
        return Progress(read, total, f"{current.get('posts', 0):,} posts")

    return progress_bar(measure)
