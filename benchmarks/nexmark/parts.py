"""The parts of the benchmark: which programs each one compares, and on what input."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import click

from benchmarks.nexmark import contenders, with_flink
from benchmarks.nexmark.contenders import Contender, checked, rainband, right_answer
from benchmarks.nexmark.events import write_events
from benchmarks.nexmark.figures import Runs, median_cost, query_rows, take_turns, time_ratio
from benchmarks.nexmark.queries import QUERIES
from benchmarks.nexmark.shapes import SHAPES, write_shapes
from benchmarks.tables import show_table

_USUAL_FLINK_QUERIES = ("convert", "hot", "highest", "enrich")
_START_UP_LINES = 100
_WORKERS = (1, 4, 14)


@dataclass(frozen=True)
class Choices:
    """The options of `benchmarks.auctions`."""

    queries: Sequence[str]
    formats: Sequence[str]
    events: int | None
    ready_made: Path | None
    keep_in: Path
    rounds: int
    alone: bool
    before: Path | None
    flink: Path | None

    def among(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name in (self.queries or names)]

    def auctions(self, usual_events: int) -> Path:
        return self.ready_made or self.generated("auctions", write_events, usual_events)

    def generated(self, name: str, write: Callable[[Path, int], None], usual_events: int) -> Path:
        events = self.events or usual_events
        folder = self.keep_in / f"{name}-{events}"
        if not folder.exists():
            draft = self.keep_in / f"{name}-draft"
            draft.mkdir(parents=True, exist_ok=True)
            write(draft, events)
            draft.rename(folder)
        return folder


def columns(choices: Choices) -> None:
    def runs(file_format: str, query: str) -> Runs:
        folder, sql = choices.auctions(10_000_000), QUERIES[query]
        ours = rainband(
            "with_columns", "parquet", QUERY=query, INPUT=str(folder), FORMAT=file_format
        )
        peers = {} if choices.alone else {"DuckDB": contenders.duckdb(sql, folder, file_format)}
        return _checked_runs(query, sql, folder, {"Rainband": ours, **peers})

    for each in choices.formats:
        _show(f"auctions-{each}", choices.among(QUERIES), partial(runs, each), choices.rounds)


def functions(choices: Choices) -> None:
    if not choices.alone and not find_spec("bytewax"):
        _skip("functions", "install the extra `benchmarks` for Bytewax, or give --alone")
        return

    def runs(query: str) -> Runs:
        folder = choices.auctions(1_000_000)
        ours = partial(rainband, "with_functions", "jsonl", QUERY=query, INPUT=str(folder))
        programs = {"Rainband": ours()}
        if not choices.alone:
            programs["Bytewax"] = contenders.bytewax(query, folder)
        if choices.before:
            programs["Before"] = ours(PYTHONPATH=str(choices.before))
        return _checked_runs(query, QUERIES[query], folder, programs)

    _show("auctions-functions", choices.among(QUERIES), runs, choices.rounds, as_speed=True)


def flink(choices: Choices) -> None:
    if not choices.flink:
        _skip("flink", "name an environment that has apache-flink with --flink or RAINBAND_FLINK")
        return
    queries = choices.among(with_flink.QUERIES if choices.queries else _USUAL_FLINK_QUERIES)
    if not queries:
        return
    python, folder = choices.flink / "bin" / "python", choices.auctions(10_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        whole, tiny = Path(scratch, "whole"), Path(scratch, "tiny")
        _deal_lines(folder, whole)
        _deal_lines(folder, tiny, _START_UP_LINES)

        def runs(query: str) -> Runs:
            ours = rainband("with_columns", "jsonl", QUERY=query, INPUT=str(folder), FORMAT="jsonl")
            peers = {} if choices.alone else {"Flink": contenders.flink(python, query, whole, tiny)}
            return _checked_runs(query, QUERIES[query], folder, {"Rainband": ours, **peers})

        _show("auctions-flink", queries, runs, choices.rounds, as_speed=True)


def kafka(choices: Choices) -> None:
    if choices.among(["highest"]):
        _beside_broker("kafka", _from_topic, choices)


def shares(choices: Choices) -> None:
    if choices.among(["hot"]):
        _beside_broker("shares", _with_many_workers, choices)


def shapes(choices: Choices) -> None:
    def runs(name: str) -> Runs:
        folder, (sql, options) = choices.generated("shapes", write_shapes, 5_000_000), SHAPES[name]
        ours = rainband("with_shapes", "parquet", options, QUERY=name, INPUT=str(folder))
        peers = {} if choices.alone else {"DuckDB": contenders.duckdb(sql, folder, "parquet")}
        return _checked_runs(name, sql, folder, {"Rainband": ours, **peers})

    _show("auctions-shapes", choices.among(SHAPES), runs, choices.rounds)


PARTS = {part.__name__: part for part in (columns, functions, flink, kafka, shares, shapes)}


def _beside_broker(part: str, run: Callable[[str, Path, Choices], None], choices: Choices) -> None:
    folder = choices.auctions(10_000_000)
    if brokers := os.environ.get("RAINBAND_KAFKA"):
        run(brokers, folder, choices)
        return
    # Only commands that the broker's launcher starts can reach the broker.
    command = [sys.executable, "-m", "benchmarks.auctions", part, f"--input={folder}"]
    command += [f"--rounds={choices.rounds}", *["--alone"] * choices.alone]
    if status := subprocess.call([sys.executable, "-m", "servers.brokers", *command]):
        sys.exit(status)


def _with_many_workers(brokers: str, folder: Path, choices: Choices) -> None:
    from benchmarks.nexmark.topics import topic_of  # The other parts need no Kafka client.

    with topic_of(brokers, folder / "bid.jsonl") as topic:
        hot = partial(
            rainband, "from_kafka", "parquet", QUERY="hot", BROKERS=brokers, TOPIC=topic.name
        )
        programs = {str(count): hot([f"--workers={count}"]) for count in _WORKERS}
        costs = take_turns(_checked_runs("hot", QUERIES["hot"], folder, programs), choices.rounds)
    medians = {workers: median_cost(each) for workers, each in costs.items()}
    alone_secs = medians["1"].cpu_secs
    rows = (
        {
            "Workers": workers,
            "Seconds": f"{cost.wall_secs:.1f}",
            "CPU seconds": f"{cost.cpu_secs:.1f}",
            "Busiest worker, CPU seconds": f"{cost.busiest_share * cost.cpu_secs:.1f}",
            "Its share": f"{cost.busiest_share:.1%}",
            "Most speed-up": f"{alone_secs / (cost.busiest_share * cost.cpu_secs):.1f}×",
        }
        for workers, cost in medians.items()
    )
    show_table("auctions-shares", rows)


def _from_topic(brokers: str, folder: Path, choices: Choices) -> None:
    from benchmarks.nexmark.topics import topic_of  # The other parts need no Kafka client.

    with topic_of(brokers, folder / "bid.jsonl") as (topic, messages, size):
        ours = rainband("from_kafka", "parquet", QUERY="highest", BROKERS=brokers, TOPIC=topic)
        runs = _checked_runs("kafka", QUERIES["highest"], folder, {"Rainband, `highest`": ours})
        if not choices.alone:
            bare = partial(contenders.bare_consumer, messages, size, BROKERS=brokers, TOPIC=topic)
            runs = {"confluent-kafka, only fetching": bare, **runs}
        costs = take_turns(runs, choices.rounds)
    first, rows = next(iter(costs.values())), []
    for name, each in costs.items():
        wall, cpu, megabytes, _ = median_cost(each)
        rows.append(
            {
                "": name,
                "Seconds": f"{wall:.1f}",
                "CPU seconds": f"{cpu:.1f}",
                "Messages/s": f"{messages / wall:,.0f}",
                "Speed": f"{time_ratio(first, each):.2f}×",
                "Peak MB": f"{megabytes:,.0f}",
            }
        )
    show_table("auctions-kafka", rows)


def _checked_runs(query: str, sql: str, folder: Path, programs: Mapping[str, Contender]) -> Runs:
    right = right_answer(sql, folder)
    return {
        name: partial(checked, f"{name}, {query}", program, right)
        for name, program in programs.items()
    }


def _show(
    table: str,
    queries: Sequence[str],
    runs: Callable[[str], Runs],
    rounds: int,
    *,
    as_speed: bool = False,
) -> None:
    if queries:
        rows = query_rows(((query, runs(query)) for query in queries), rounds, as_speed=as_speed)
        show_table(table, rows)


def _skip(part: str, remedy: str) -> None:
    click.echo(f"Skipped `{part}`: {remedy}.", err=True)


def _deal_lines(folder: Path, target: Path, limit: int | None = None) -> None:
    """Deal each table's lines into a file for each task, since Flink splits no local file."""
    for table in folder.glob("*.jsonl"):
        (target / table.stem).mkdir(parents=True)
        with ExitStack() as stack:
            paths = [target / table.stem / f"{task}.jsonl" for task in range(with_flink.TASKS)]
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for line, file in zip(
                islice(stack.enter_context(table.open("rb")), limit), cycle(files)
            ):
                file.write(line)
