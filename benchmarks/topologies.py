"""The three published topologies, whole runs on two workers, with several task counts.

python -m benchmarks.topologies POSTS
"""

import os
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

import rainband
from benchmarks.measure import check
from benchmarks.tables import Row, show_table
from examples.published.ad_hoc import AdHoc
from examples.published.baseline import Baseline
from examples.published.maximum_scalability import MaximumScalability
from rainband.connectors.posts import Post, PostReader

WORKERS = 2
CONTENDERS: list[tuple[str, type[rainband.Topology], int]] = [
    ("Baseline", Baseline, 1),
    ("Ad hoc", AdHoc, 1),
    ("Ad hoc", AdHoc, 2),
    ("Ad hoc", AdHoc, 4),
    ("Maximum scalability", MaximumScalability, 2),
    ("Maximum scalability", MaximumScalability, 4),
]


class Run(NamedTuple):
    wall_secs: float
    cpu_secs: float
    task_secs: dict[str, list[float]]
    """By stage, the CPU time of each task's own work."""
    split_stages: list[str]
    scores: bytes


@click.command(help=__doc__)
@click.argument("posts", type=click.Path(exists=True, path_type=Path))
@click.option("--size", "sizes", multiple=True, default=[100_000, 500_000], help="How many posts.")
@click.option("--most-tasks", default=4, help="Leave out larger task counts, for a short run.")
def main(posts: Path, sizes: list[int], most_tasks: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        first_posts, output = Path(name, "posts.jsonl"), Path(name, "novelty.jsonl")
        for warm_up in (Baseline, MaximumScalability):  # So that no timed run compiles.
            rainband.run(warm_up, config={"output": str(output)})
        for size in sizes:
            with first_posts.open("wb") as file:
                file.writelines(islice(_lines_of(posts), size))
            baseline, rows = None, []
            for label, topology, tasks in CONTENDERS:
                if tasks <= most_tasks:
                    run = _run(topology, tasks, first_posts, output)
                    baseline = baseline or run
                    check(run.scores.count(b"\n") == size, f"{label} did not score {size:,} posts")
                    check(run.scores == baseline.scores, f"{label} differs from the baseline")
                    rows.append(_row(label, tasks, run, baseline))
            show_table(f"topologies-{size}", rows)


def _lines_of(path: Path) -> Iterator[bytes]:
    for post in PostReader(path):
        if isinstance(post, Post):
            yield msgspec.json.encode({"id": post.id, "time": post.time, "text": post.text}) + b"\n"


def _run(topology: type[rainband.Topology], tasks: int, posts: Path, output: Path) -> Run:
    counts = {key: tasks for key in topology.config if key.startswith("tasks.")}
    config = {"input": str(posts), "output": str(output), **counts}
    output.unlink()
    began, cpu_before = time.perf_counter(), _cpu_secs()
    report = rainband.run(topology, config=config, workers=WORKERS)
    return Run(
        time.perf_counter() - began,
        _cpu_secs() - cpu_before,
        {stage: [task["cpu_secs"] for task in each] for stage, each in report.metrics.items()},
        [key.removeprefix("tasks.") for key in counts],
        output.read_bytes(),
    )


def _cpu_secs() -> float:
    """Return the CPU time of this process and of the workers that have ended."""
    return sum(os.times()[:4])


def _row(label: str, tasks: int, run: Run, baseline: Run) -> Row:
    stage_secs = {stage: sum(secs) for stage, secs in run.task_secs.items()}
    longest_task_secs = {stage: max(secs) for stage, secs in run.task_secs.items()}
    work_secs = sum(stage_secs.values())
    serial_secs = work_secs - sum(stage_secs[stage] for stage in run.split_stages)

    def busiest(secs: dict[str, float]) -> str:
        stage = max(secs, key=secs.__getitem__)
        return f"`{stage}`, {secs[stage] / work_secs:.0%}"

    return {
        "Topology": label,
        "Tasks per split stage": tasks,
        "Seconds": f"{run.wall_secs:.1f}",
        "Speed": f"{baseline.wall_secs / run.wall_secs:.2f}×",
        "CPU seconds": f"{run.cpu_secs:.1f}",
        "In the stages": f"{work_secs:.1f}",
        "Serial share": f"{serial_secs / work_secs:.0%}",
        "Busiest stage": busiest(stage_secs),
        "Busiest task": busiest(longest_task_secs),
    }


if __name__ == "__main__":
    main()
