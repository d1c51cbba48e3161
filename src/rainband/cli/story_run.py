"""Runs the stories flow for a person at a terminal."""

import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec

from rainband import Job, Report, UsageError
from rainband.apps.stories import job
from rainband.apps.stories.options import NAME, Options
from rainband.apps.stories.reading import feeds_of
from rainband.cli.progress import showing_progress
from rainband.cli.serving import config_for, run_job
from rainband.cli.terminal import ExitStatus, say
from rainband.cli.ui_options import Ui
from rainband.connectors.feeds import record_row
from rainband.connectors.files.sources import Source, find_sources
from rainband.core.places import Location, for_cluster
from rainband.core.printing import count_of

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster

_SOURCES = ("files", "pipes", "feeds")


@dataclass
class StoryRun:
    options: Options
    inputs: Sequence[Source]
    state: str | None
    config: Mapping[str, Any]
    ui: Ui | None
    outputs: Sequence[str]
    began: float = field(default_factory=time.perf_counter)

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

    def here(self) -> ExitStatus:
        options = self.options
        with ExitStack() as stack:
            if options.is_demo and options.live.replay_speed:
                options.is_demo, self.inputs = False, stack.enter_context(_demo_file())
            # Only the folder is resolved: to a worker, the /dev/fd/63 of `<(...)` is another file.
            options.inputs = _paths(self.inputs, lambda path: path.parent.resolve() / path.name)
            if self.state is None and feeds_of(options).acknowledges:
                self.state = _lasting_folder(options.live.feeds)
                say(f"Posts that are acknowledged are kept in {self.state}, for want of --state.")
            config = self._config() | config_for(self.ui)
            running = Job(job.stories, config=config, workers=options.workers, state=self.state)
            progress = stack.enter_context(ExitStack())
            stored = [] if options.live.replay_speed else self.inputs
            progress.enter_context(showing_progress(stored, lambda: _metrics(running.report())))

            def conclude(report: Report) -> None:
                progress.close()
                self._conclude(_metrics(report), is_whole=options.is_live or not report.stopped)

            status = run_job(running, self.ui, conclude)
        gc.freeze()  # Or Python would search all of it for cycles on the way out.
        return status

    def on(self, cluster: "Cluster") -> ExitStatus:
        from rainband.cli.serving_storm import leave_running, run_on

        options = self.options
        options.inputs = _paths(self.inputs, for_cluster)
        stays = options.serves or bool(options.live.feeds)
        options.prints = not stays
        config = {"topology.workers": options.workers, **self._config()}
        if stays:
            name = cluster.submit(job.__file__, config=config, state=self.state)
            leave_running(cluster, name, self.ui)
        else:
            stats = run_on(cluster, self.ui, job.__file__, config=config, state=self.state)
            self._conclude(_merged(task.metrics for task in stats.tasks.values() if task))
        return ExitStatus.OK

    def _config(self) -> dict[str, Any]:
        self.options.is_resumable = self.state is not None
        has_pipe = any(each.is_pipe for each in self.inputs)
        return {**self.options.as_config(has_pipe=has_pipe), **self.config}

    def _conclude(self, metrics: Mapping[str, Any], *, is_whole: bool = True) -> None:
        say(_tally(metrics, self.options, time.perf_counter() - self.began))
        if self.outputs and is_whole:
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


def _metrics(report: Report) -> dict[str, Any]:
    return _merged(task for tasks in report.metrics.values() for task in tasks)


def _paths(inputs: Iterable[Source], spell: Callable[[Location], object]) -> dict[str, str | None]:
    return {each.name: str(spell(each.path)) if each.path else None for each in inputs}


def _merged(metrics: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for each in metrics for name, value in dict(each).items()}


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
