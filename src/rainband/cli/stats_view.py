"""A topology's statistics on Storm, for people and for programs."""

import textwrap
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from rainband.cli.terminal import ExitStatus, say
from rainband.core.printing import count_of, printable, show_table

if TYPE_CHECKING:
    from rainband.engines.storm.cluster import Stats

_COLUMNS = ("received", "emitted", "acked", "failed", "timed_out", "dead_letters", "pending")


def as_json(stats: "Stats") -> dict[str, Any]:
    from rainband.engines.storm.status import error_text

    components: dict[str, Any] = {}
    for executor in stats.info.executors:
        blank: dict[str, Any] = {"tasks": [], "tuples": Counter(), "storm": Counter(), "errors": []}
        component = components.setdefault(executor.component, blank)
        component["storm"].update(
            emitted=executor.tuples_out, acked=executor.acked, failed=executor.failed
        )
        for task_id in executor.tasks:
            task = stats.tasks.get(task_id)
            own = {"state": task.state, "pid": task.pid, "metrics": task.metrics} if task else {}
            component["tasks"].append({"id": task_id, "worker": str(executor.worker), **own})
            if task:
                component["tuples"].update(asdict(task.counts), pending=task.pending)
    for error in stats.info.errors:
        if error.component in components:
            time = datetime.fromtimestamp(error.time, UTC).isoformat()
            components[error.component]["errors"].append({"time": time, "text": error_text(error)})
    return {**stats.summary._asdict(), "components": components}


def show_stats(stats: "Stats") -> None:
    summary, components = stats.summary, as_json(stats)["components"]
    workers, uptime = count_of(summary.workers, "worker"), timedelta(seconds=summary.uptime_secs)
    print(printable(f"{summary.name}: {summary.status.lower()} on {workers}, up {uptime}\n"))
    rows = []
    notes: list[str] = []
    for name, component in components.items():
        counts, tasks = component["tuples"] or component["storm"], component["tasks"]
        label = name if component["tuples"] else f"{name} *"
        rows.append([label, len(tasks), *(counts.get(column, "") for column in _COLUMNS)])
        for task in tasks:
            notes += (f"{name} {task['id']}: {k} = {v}" for k, v in task.get("metrics", {}).items())
        for error in component["errors"][-1:]:
            notes.append(f"\n{name}, at {error['time']}:\n{textwrap.indent(error['text'], '  ')}")
    titles = (column.replace("_", " ").capitalize() for column in _COLUMNS)
    show_table(["Component", "Tasks", *titles], rows)
    if not all(component["tuples"] for component in components.values()):
        print("* Storm's own counts, which for a Python component are of frames.")
    if silent := [task for task, answer in stats.tasks.items() if answer is None]:
        print(f"{count_of(len(silent), 'task')} did not answer through the cluster's DRPC server.")
    for note in notes:
        print(printable(note))


def report_dead_letters(stats: "Stats", shared_file: str | None = None) -> ExitStatus:
    counts = Counter[str]()
    for executor in stats.info.executors:
        for task in filter(None, map(stats.tasks.get, executor.tasks)):
            if letters := task.counts.dead_letters:
                host, port = executor.worker
                file = f"workers-artifacts/{stats.summary.id}/{port}/dead-letters-{task.task}.jsonl"
                counts[shared_file or f"Storm's logs on {host}: {file}"] += letters
    for place, letters in counts.items():
        say(f"{count_of(letters, 'dead letter')} in {place}")
    return ExitStatus.FAILED if counts else ExitStatus.OK
