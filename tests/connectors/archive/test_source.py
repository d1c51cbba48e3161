import json
import random
import shutil
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from typing import NamedTuple

import pytest

from rainband import Flow, Job
from rainband.connectors import (
    Chunk,
    Source,
    read_archive,
    read_jsonl,
    read_lines,
    read_live,
    read_values,
    write_archive,
    write_list,
)
from rainband.connectors.feeds import Edit
from rainband.connectors.posts import Deletion, Post
from rainband.core.errors import RainbandError, UsageError
from rainband.testing import FlowDriver
from tests.connectors.archive.support import (
    archive,
    count_in,
    files_of,
    in_sql,
    replayed,
    results_of,
    started,
)
from tests.connectors.contract import SourceContract, SourceHarness
from tests.engines.support import running, wait_until


class HalfArchived(SourceHarness):
    def __init__(self, folder):
        self.folder, self.texts = folder, []

    def add(self, texts):
        self.texts += texts
        kept = read_values(self.texts[: len(self.texts) - len(texts) // 2])
        archive(kept, self.folder / "archive", state=self.folder / "state")

    def source(self):
        return read_archive(self.folder / "archive", then=read_values(self.texts))


class TestReading(SourceContract):
    @pytest.fixture
    def harness(self, tmp_path):
        return HalfArchived(tmp_path)


def kappa(path, live, **options):
    flow, rows = Flow("kappa"), []
    stream = flow.read(read_archive(path, then=live))
    stream.write(write_archive(path), name="archive")
    stream.write(write_list(rows), name="rows")
    flow.run(**options)
    return rows


@pytest.mark.parametrize("tasks", [1, 3])
def test_the_same_flow_replays_goes_on_and_archives_only_what_is_new(tmp_path, tasks):
    config = {"rainband.tasks": tasks, "rainband.batch.size": 7}
    assert kappa(tmp_path, read_values(range(50)), config=config) == list(range(50))
    truncated = read_values([None] * 50 + list(range(50, 80)))
    assert kappa(tmp_path, truncated, config=config) == list(range(80))
    assert kappa(tmp_path, read_values([None] * 80), config=config) == list(range(80))
    assert in_sql(tmp_path, "value") == [(str(n),) for n in range(80)]


def test_a_state_that_read_the_source_itself_does_not_replay(tmp_path):
    archive(read_values([1, 2]), path := tmp_path / "archive")
    assert results_of(read_values([1, 2]), state=tmp_path / "state") == [1, 2]
    both = read_archive(path, then=read_values([1, 2, 3]))
    assert results_of(both, state=tmp_path / "state") == [3]


def test_a_later_run_without_a_live_source_reads_what_was_added(tmp_path):
    for values, new_values in ([1, 2], [1, 2]), ([1, 2, 3], [3]):
        archive(read_values(values), path := tmp_path / "archive", state=tmp_path / "writer")
        assert results_of(read_archive(path), state=tmp_path / "reader") == new_values


def test_what_could_not_be_decoded_is_a_dead_letter_again(tmp_path):
    (file := tmp_path / "in.jsonl").write_text('{"n": 1}\n{"n": oops\n{"n": 2}\n')
    archive(read_jsonl(file), path := tmp_path / "archive", dead_letters=tmp_path / "first")
    assert results_of(read_archive(path), dead_letters=tmp_path / "again") == [{"n": 1}, {"n": 2}]
    first, again = (json.loads((tmp_path / name).read_text()) for name in ("first", "again"))
    assert (again["record"], again["error"]) == (first["record"], first["error"])
    assert "oops" in again["record"]
    with pytest.raises(UsageError, match=r"another kind of source \(files, JSON\)"):
        replayed(path, then=read_lines(file))


class Sensor(Source):
    """A source that is slow to start, like a broker that is being asked for its topics."""

    is_endless = True

    def __init__(self, times, start_secs=0):
        self.times, self.start_secs = times, start_secs

    def read(self, reading):
        reading.is_behind, at = True, reading.position or 0
        time.sleep(self.start_secs)
        yield Chunk(self.times[at:], len(self.times))
        while True:
            yield Chunk([], len(self.times))


def test_windows_and_late_records_are_the_same_in_a_replay(tmp_path):
    def windows(path, source, count):
        flow, rows, late = Flow("windows"), [], []
        stream = flow.read(read_archive(tmp_path / path, then=source))
        stream.write(write_archive(tmp_path / path), name="archive")
        windowed = stream.key_by(lambda _: 0).tumbling("200ms", time=float, lateness="100ms")
        windowed.count().write(write_list(rows), name="rows")
        windowed.late.write(write_list(late), name="late")
        with running(Job(flow, config={"rainband.checkpoint.secs": 0.05})):
            wait_until(lambda: count_in(tmp_path / path) == count, "the archive")
        return rows, late

    rng = random.Random(3)
    times = [n / 100 - rng.choice([0, 0, 0.05, 0.5]) for n in range(100, 700)]
    rows, late = expected = windows("whole", Sensor(times), 600)
    assert len(rows) > 20 < len(late)
    windows("half", Sensor(times[:300]), 300)
    assert windows("half", Sensor([None] * 300 + times[300:], start_secs=1.6), 600) == expected


class Growing(Source):
    is_endless, may_block = True, False

    def __init__(self, times):
        self.times = times

    def read(self, reading):
        at = reading.position or 0
        while True:
            yield Chunk(new_values := self.times[at:], at := at + len(new_values))


def test_an_idle_period_closes_the_same_windows_in_a_replay(tmp_path):
    def windows(source, *, archives):
        flow, rows, late = Flow("windows"), [], []
        stream = flow.read(source, idle=1)
        if archives:
            stream.write(write_archive(tmp_path), name="archive")
        windowed = stream.key_by(lambda _: 0).tumbling(1, time=float, lateness=0)
        windowed.count().write(write_list(rows), name="rows")
        windowed.late.write(write_list(late), name="late")
        return flow, rows, late

    flow, rows, late = windows(Growing(times := [10.1, 10.2]), archives=True)
    with running(Job(flow, config={"rainband.checkpoint.secs": 0.05})):
        wait_until(lambda: rows, "the idle timeout")
        times += [10.3, 99.1, 99.2, 100.1]
        wait_until(lambda: count_in(tmp_path) == 6, "the archive")
    assert late == [10.3]

    for steps_to_crash in range(8):
        driver = FlowDriver(windows(read_archive(tmp_path), archives=False)[0])
        for _ in range(steps_to_crash):
            driver.step()
        driver.crash()
        driver.run()
        assert (driver.rows("rows")[:2], driver.rows("late")) == (rows[:2], late)


def test_kills_lose_and_repeat_nothing(tmp_path):
    rng, output, rows = random.Random(5), tmp_path / "output.jsonl", []

    def lines():
        return output.read_text().splitlines() if output.exists() else []

    def kill_after(min_rows):
        with started("lines.py", tmp_path, *options):
            wait_until(lambda: len(lines()) > min_rows, "rows")
            time.sleep(rng.uniform(0, 0.05))

    for turn in range(2):  # The second has a new state, and so replays the first.
        rows += (new := [{"n": len(rows) + n} for n in range(2400)])
        (tmp_path / f"input-{turn}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in new))
        output.unlink(missing_ok=True)
        options = f"--state=state-{turn}", "-o", "rainband.batch.size=40"
        kill_after(0.1 * len(rows))
        kill_after(0.48 * len(rows))
        assert len(lines()) < len(rows)
        with started("lines.py", tmp_path, *options) as process:
            assert process.wait() == 0
        assert list(map(json.loads, lines())) == rows
        assert [json.loads(value) for (value,) in in_sql(tmp_path / "history", "value")] == rows


@pytest.fixture
def three_files(tmp_path):
    for count in (2, 4, 6):
        archive(read_values(range(count)), tmp_path / "archive", state=tmp_path / "state")
    return tmp_path / "archive"


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_missing_file_is_refused(three_files, number):
    files_of(three_files)[number].unlink()
    with pytest.raises(RainbandError, match=f"is missing rows {number * 2} to {number * 2 + 1}"):
        replayed(three_files)


def test_days_that_were_deleted_can_be_left_out(three_files):
    (old := three_files / "records" / "date=2001-01-01").mkdir()
    shutil.move(files_of(three_files)[0], old)
    assert replayed(three_files) == list(range(6))
    shutil.rmtree(old)
    assert replayed(three_files, since=date(2001, 1, 2)) == [2, 3, 4, 5]


@pytest.mark.parametrize("pattern", ["records/*/*", "_journal/0*"])
def test_damage_is_named(three_files, pattern):
    file = max(three_files.glob(pattern))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(RainbandError, match="is damaged"):
        replayed(three_files)


@pytest.mark.parametrize("pattern", ["records/*/*", "_journal/0*"])
def test_a_flipped_bit_is_noticed(tmp_path, pattern):
    archive(read_values([1, 2]), tmp_path)
    (entry,) = tmp_path.glob(pattern)
    content = entry.read_bytes()
    for at in random.Random(1).sample(range(len(content)), 40):
        entry.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        with pytest.raises(RainbandError, match="is damaged"):
            replayed(tmp_path)


def test_a_hand_over_that_cannot_be_exact_is_refused(tmp_path, three_files):
    with pytest.raises(UsageError, match="earlier position"):
        read_archive(three_files, then=read_live([]))
    with pytest.raises(UsageError, match="another kind of source"):
        replayed(three_files, then=read_jsonl("any.jsonl"))
    with pytest.raises(UsageError, match="no archive"):
        replayed(tmp_path / "mistyped", then=read_values([]))
    flow = Flow("filtered")
    flow.read(read_values([1, 2])).filter(bool).write(write_archive(tmp_path / "filtered"))
    flow.run()
    with pytest.raises(UsageError, match="no position to continue from"):
        replayed(tmp_path / "filtered", then=read_values([1, 2]))


def test_posts_are_replayed_by_a_program_that_has_not_imported_them(tmp_path):
    edit = Edit("Tea", "enwiki", "ann", datetime.now(UTC), "")
    events = [Post("1", "hello"), Deletion("2"), edit]
    archive(read_values(events), tmp_path)
    program = (
        "from rainband import Flow; from rainband.connectors import call_each, read_archive\n"
        "flow = Flow('bare'); flow.read(read_archive('.')).write(call_each(print)); flow.run()"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.splitlines() == list(map(str, events))


class Visit(NamedTuple):
    page: str


def test_a_class_that_is_gone_is_not_blamed_on_the_state(tmp_path, monkeypatch):
    archive(read_values([Visit("home")]), tmp_path)
    monkeypatch.delitem(globals(), "Visit")
    with pytest.raises(UsageError, match=r"^The archive has a Visit .*'page'.* as it was then\.$"):
        results_of(read_archive(tmp_path))


def test_the_folder_for_other_tools_is_not_taken_for_an_archive(three_files):
    with pytest.raises(UsageError, match="only a part"):
        replayed(three_files / "records")
    with pytest.raises(UsageError, match="only a part"):
        archive(read_values([1]), three_files / "records")
