"""Runs the stories flow for a person at a terminal."""

import gc
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainband import Job
from rainband.apps.stories import job
from rainband.cli.progress import showing_progress
from rainband.cli.terminal import ExitStatus, say
from rainband.connectors.files.sources import Source
from rainband.core.printing import count_of

if TYPE_CHECKING:
    from rainband.engines.storm import Cluster


def run_here(
    options: job.Options, inputs: Sequence[Source], state: str | None, config: Mapping[str, Any]
) -> ExitStatus:
    began = time.perf_counter()
    # Only the folder is resolved: to a worker, the /dev/fd/63 of `<(...)` is another file.
    options.inputs = _paths(inputs, lambda path: path.parent.resolve() / path.name)
    config = {**options.as_config(is_live=any(each.is_pipe for each in inputs)), **config}
    running = Job(job.stories, config=config, workers=options.workers, state=state)

    def metrics() -> dict[str, Any]:
        return _merged(task for tasks in running.report().metrics.values() for task in tasks)

    with showing_progress(inputs, metrics):
        report = running.run()
    gc.freeze()  # Or Python would search all of it for cycles on the way out.
    say(_tally(metrics(), options, time.perf_counter() - began))
    return ExitStatus.of(report)


def run_on(
    cluster: "Cluster",
    options: job.Options,
    inputs: Sequence[Source],
    state: str | None,
    config: Mapping[str, Any],
) -> ExitStatus:
    began = time.perf_counter()
    options.inputs = _paths(inputs, os.path.relpath)  # Only such a file travels.
    options.prints = not options.serves
    config = {**options.as_config(is_live=False), "topology.workers": options.workers, **config}
    if options.serves:
        say(f"{cluster.submit(job.__file__, config=config, state=state)} is running.")
    else:
        tasks = cluster.run(job.__file__, config=config, state=state).tasks.values()
        metrics = _merged(task.metrics for task in tasks if task)
        say(_tally(metrics, options, time.perf_counter() - began))
    return ExitStatus.OK


def _paths(inputs: Iterable[Source], spell: Callable[[Path], object]) -> dict[str, str | None]:
    return {each.name: str(spell(each.path)) if each.path else None for each in inputs}


def _merged(metrics: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for each in metrics for name, value in dict(each).items()}


def _tally(metrics: Mapping[str, Any], options: job.Options, secs: float) -> str:
    def of_sources(name: str) -> int:
        return sum(metrics.get(source, {}).get(name, 0) for source in ("files", "pipes"))

    posts, repeats = metrics.get("posts", 0), metrics.get("repeated ids", 0)
    line = describe_mishaps(of_sources("bad records"), repeats, of_sources("unusable times"))
    if (len(options.inputs) > 1 or options.is_resumable) and 10 * repeats > posts:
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
