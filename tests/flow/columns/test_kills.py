"""Real processes that run column steps are killed, on both engines. DuckDB knows the answers."""

import os
import random
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import duckdb
import polars as pl
import pytest

from tests.brokers import unique_name
from tests.engines.support import RAINBAND, command, parent_of, stats, wait_until
from tests.flow.test_on_servers import new_state

PROGRAM = Path(__file__).parents[1] / "programs" / "sales.py"
SMALL_STEPS = ["-o", "rainband.batch.size=400", "-o", "rainband.checkpoint.secs=0.1"]
ANSWERS = {
    "SELECT shop, epoch(start::TIMESTAMP), total::DECIMAL(38, 2) FROM 'windows.jsonl'": """
        SELECT shop, (epoch_ms("at") // 10000 - back) * 10, sum(price)
        FROM 'sales.parquet', range(2) AS steps(back) GROUP BY ALL""",
    "FROM 'shops.parquet'": "SELECT shop, count(DISTINCT price) FROM 'sales.parquet' GROUP BY ALL",
    "SELECT id, shop, price_right FROM 'pairs/*/*.parquet'": """
        SELECT a.id, a.shop, b.price FROM 'sales.parquet' a LEFT JOIN 'sales.parquet' b
        ON a.id = b.id + 7 AND abs(epoch_ms(a."at") - epoch_ms(b."at")) <= 1000""",
}


@pytest.fixture(autouse=True)
def _sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    id = pl.int_range(20_000)
    pl.select(
        id=id,
        shop=pl.format("shop-{}", id * id % 11),
        price=(id * id % 997 / 100).cast(pl.Decimal(8, 2)),
        at=(1_700_000_000_000 + id * 20 - id * id % 2003).cast(pl.Datetime("ms", "UTC")),
    ).write_parquet("sales.parquet")


def windows_written():
    return Path("windows.jsonl").stat().st_size if Path("windows.jsonl").exists() else 0


def check():
    with duckdb.connect() as database:
        for got, expected in ANSWERS.items():
            rows = database.sql(f"FROM ({got}) ORDER BY ALL").fetchall()
            assert rows == database.sql(f"FROM ({expected}) ORDER BY ALL").fetchall()


def test_kills_and_changes_of_workers_lose_and_repeat_nothing():
    chance = random.Random(3)
    for workers in (1, 2):
        before = windows_written()
        run = [*RAINBAND, "run", PROGRAM, "--state=state", f"--workers={workers}", *SMALL_STEPS]
        with subprocess.Popen(run, stderr=subprocess.PIPE, start_new_session=True) as job:
            wait_until(lambda: windows_written() > before, "more windows")  # noqa: B023
            with suppress(subprocess.TimeoutExpired):
                job.wait(chance.uniform(0, 0.1))
            os.killpg(job.pid, signal.SIGKILL)
            job.communicate()
    assert not Path("shops.parquet").exists()
    command("run", PROGRAM, "--state=state", "-o", "rainband.tasks=3")
    check()


@pytest.mark.storm
@pytest.mark.long
def test_a_kill_on_storm_loses_and_repeats_nothing():
    patience = "--option=topology.message.timeout.secs=15"
    name, options = unique_name(), ["--workers=1", "-o", "rainband.tasks=2", patience, *SMALL_STEPS]
    submit = [*RAINBAND, "submit", PROGRAM, "--name", name, "--state", new_state(), "--wait"]

    def busy_task():
        with suppress(AssertionError):  # The topology is not there yet.
            stages = (stage for key, stage in stats(name).items() if key.endswith("-windows"))
            tasks = (task for stage in stages for task in stage["tasks"])
            return next((task for task in tasks if "secs by step" in str(task)), None)

    with subprocess.Popen([*submit, *options], stderr=subprocess.PIPE, text=True) as job:
        try:
            os.kill(parent_of(wait_until(busy_task, "a task", secs=300)["pid"]), signal.SIGKILL)
            assert not Path("shops.parquet").exists()
            errors = job.communicate(timeout=400)[1]
        finally:
            job.terminate()
    assert job.returncode == 0, errors
    check()
