"""One seed gives one sample, whatever the parallelism and the failures."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from rainband.apps.sampling import Sampler, job, output
from rainband.apps.sampling.options import SampleOptions
from rainband.apps.sampling.run import prepare_run
from rainband.core.errors import UsageError
from rainband.testing import TopologyDriver
from servers.feeds import Jetstream
from servers.feeds.jetstream import account, deletion, post
from tests.apps.sampling.support import expected, lines_of, running, write
from tests.brokers import free_port, is_listening, send_posts, wait_until
from tests.engines.support import RAINBAND

SOURCES = {"a/part.txt": lines_of("a", 20_000), "b/part.txt": lines_of("b", 300), "c.txt": ["c"]}
SAMPLE = expected(SOURCES.values(), 100)


@pytest.fixture
def files(tmp_path):
    for name, lines in SOURCES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(tmp_path / name, lines)
    return list(SOURCES)


def lines(printed):
    return printed.decode().splitlines()


def test_tasks_blocks_and_spellings_of_the_inputs_do_not_matter(sample, files, monkeypatch):
    for sites, coordinators, block in [(1, 1, None), (5, 1, 999), (2, 4, 64)]:
        found = sample(*files, size=100, sites=sites, coordinators=coordinators, block=block)
        assert lines(found) == SAMPLE
    assert lines(sample(*files, size=100, seed=8)) != SAMPLE
    monkeypatch.chdir("b")
    assert lines(sample("../c.txt", "part.txt", "../*/part.txt", size=100)) == SAMPLE


def test_more_files_than_spouts(sample):
    sources = [lines_of(n, 50 * (n % 4)) for n in range(30)]
    for number, source in enumerate(sources):
        write(Path(f"part-{number}.txt"), source)
    assert lines(sample("*.txt", size=10, block=30)) == expected(sources, 10)


@pytest.mark.parametrize("seed", range(3))
def test_lost_frames_lost_acks_and_crashes_do_not_matter(files, tmp_path, capsys, seed):
    rng = random.Random(seed)
    inputs = [str(tmp_path / item) for item in files]
    options = SampleOptions(inputs=inputs, size=100, seed=7, sites=2, coordinators=2)
    with prepare_run(options, None) as run:
        config = run.as_config() | {"rainband.batch.size": 200}
        driver = TopologyDriver(job.sampling.topology(config), config=config)
        for _ in range(12):
            bolt = rng.choice(["sites", "coordinators"])
            driver.lose_frames(to=bolt) if rng.random() < 0.5 else driver.lose_acks(of=bolt)
            driver.step()
            driver.step()
            driver.crash(rng.choice(["sources", bolt]))
        driver.advance(600)
        assert sum(len(block.positions) for (block,) in driver.emitted("sources")) > 20_301
        with driver:
            output.write_sample(run)
    assert capsys.readouterr().out.splitlines() == SAMPLE


def test_a_state_keeps_its_seed_and_takes_new_rows_once(sample, files):
    first = lines(sample(files[0], size=100, state="state"))
    assert lines(sample(files[0], size=100, state="state", seed=None)) == first
    Path("a").rename("moved")
    write(Path("moved/part.txt"), more := lines_of("more", 5000), "a")
    found = lines(sample("moved/part.txt", *files[1:], size=100, state="state", seed=None))
    assert found == expected([SOURCES[files[0]] + more, *list(SOURCES.values())[1:]], 100)
    with pytest.raises(UsageError, match="made with --size 100, and this run has --size 5"):
        sample("c.txt", size=5, state="state")


def test_a_row_that_was_damaged_in_the_state_is_not_given_out(sample, tmp_path):
    write(tmp_path / "in.txt", ["rain in the north"])
    sample("in.txt", state="state")
    saved = tmp_path / "state" / "state.db"
    saved.write_bytes(saved.read_bytes().replace(b"north", b"south"))
    with pytest.raises(UsageError, match="damaged"):
        sample("in.txt", state="state")


def test_a_rotated_file_is_not_read_twice(sample):
    write(log := Path("day.log"), [])
    assert not sample("day.log", state="state")
    rows = []
    for day in range(3):
        write(log, early := lines_of(f"early on day {day}", 2))
        logs = sorted(map(str, Path().glob("day.log*")))
        assert sorted(lines(sample(*logs, state="state"))) == sorted(rows + early)
        write(log, late := lines_of(f"late on day {day}", 2), "a")
        rows += early + late
        for age in range(day, -1, -1):
            Path(f"day.log.{age}" if age else log).rename(f"day.log.{age + 1}")


def test_no_input_is_written_over(rainband, files, tmp_path):
    rainband("sample", files[1], "--size=5", "--state=state")
    for today in ([], ["c.txt", "--size=5"]):
        done = rainband("sample", *today, "--state=state", f"--out={files[1]}", status=2)
        assert "is an input" in done.stderr
    done = rainband("sample", "b/*", "--follow", "--size=5", f"--out={files[1]}", status=2)
    assert "is an input" in done.stderr
    with (tmp_path / files[1]).open() as file:
        command = [*RAINBAND, "sample", "-", "--size=5", f"--out={file.name}"]
        assert subprocess.run(command, stdin=file, capture_output=True).returncode == 2
    assert (tmp_path / files[1]).read_text().splitlines() == SOURCES[files[1]]


def test_the_command(rainband, files, tmp_path):
    sample_args = "--size=100", "--seed=7"
    done = rainband(
        "sample", *files, *sample_args, "--workers=2", "--coordinators=3", "--out=out.txt"
    )
    assert (tmp_path / "out.txt").read_text().splitlines() == SAMPLE
    assert "Sampled 100 rows, of about" in done.stderr
    assert (
        "is an input" in rainband("sample", "c.txt", *sample_args, "--out=c.txt", status=2).stderr
    )
    assert "--size" in rainband("sample", "c.txt", status=2).stderr

    with running(tmp_path, "-", *sample_args, "--state=state") as killed:
        print("id,kind\n1,a", file=killed.process.stdin, flush=True)
        killed.answer_when(lambda answer: answer["sampled"])
    rainband("sample", "-", *sample_args, "--state=state", stdin="id,kind\n2,b\n")  # These are new.
    assert rainband("sample", "--state=state").stdout == "id,kind\n1,a\n2,b\n"
    assert "no --by" in rainband("sample", "--state=state", "--by=kind", status=2).stderr


def test_a_row_without_its_time_is_a_dead_letter(rainband, tmp_path):
    write(tmp_path / "in.csv", ["id,time", "1,2024-03-04", "2,soon"])
    done = rainband("sample", "in.csv", "--size=5", "--window=1h", status=1)
    assert done.stdout == "id,time\n1,2024-03-04\n"
    dead_letter = json.loads((tmp_path / "sample.dead-letters.jsonl").read_text())
    assert dead_letter["values"] == {"record": {"id": "2", "time": "soon"}}


def test_a_date_and_a_time_of_day_make_one_time(sample, tmp_path):
    write(tmp_path / "in.csv", ["Date,Time", "2024-03-04,09:10", "2024-03-04,15:10"])
    assert sample("in.csv", window="1h") == b"Date,Time\n2024-03-04,15:10\n"


@pytest.mark.parametrize("out", ["out.jsonl", "out.tsv", "out.parquet"])
def test_no_accent_is_lost_when_a_table_changes_its_format(sample, tmp_path, out):
    (tmp_path / "in.csv").write_text("id,text\n1,café\n", "cp1252")
    with pytest.raises(UsageError, match="--encoding"):
        sample("in.csv", out=out, encoding="utf-8")
    assert sample("in.csv", out="-").decode() == '{"id":"1","text":"café"}\n'


def test_kills_of_the_command_and_of_a_worker_do_not_matter(tmp_path):
    rows, log = lines_of("row", 90_000), tmp_path / "in.log"
    args = "in.log", "--size=50", "--follow", "--state=state", "-o", "rainband.batch.size=500"
    write(log, rows[:30_000])
    with running(tmp_path, *args, "--seed=7") as run:
        run.answer_when(lambda answer: answer["estimate"])
        write(log, rows[30_000:60_000], "a")
    short_timeout = "-o", "topology.message.timeout.secs=2"
    with running(tmp_path, *args, *short_timeout, "--workers=2", "--coordinators=2") as run:
        run.answer_when(lambda answer: answer["rows"] == expected([rows[:60_000]], 50))
        write(log, rows[60_000:], "a")
        pid = run.process.pid
        os.kill(
            int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[-1]), signal.SIGKILL
        )
        run.answer_when(lambda answer: answer["rows"] == expected([rows], 50))
        assert run.stop() == expected([rows], 50)


def test_a_followed_pattern_takes_new_files_and_keeps_namesakes_apart(files, tmp_path):
    plain, late = Sampler(100, seed=7), lines_of("late", 9000)
    for name, rows in {**SOURCES, "d/part.txt": late}.items():
        plain.add(rows if "/" in name else [], source=f"0 {name}")
    with running(tmp_path, tmp_path / "*/part.txt", "--size=100", "--seed=7", "--follow") as run:
        run.answer_when(lambda answer: answer["sampled"])
        (tmp_path / "d").mkdir()
        write(tmp_path / "d/part.txt", late)
        run.answer_when(lambda answer: answer["rows"] == plain.samples()[0].rows)


@pytest.mark.parametrize(
    ("inputs", "advice"),
    [
        (["kafka://127.0.0.1:1/clicks", "kafka://127.0.0.1:2/clicks"], "the same name"),
        (["blusky"], "neither a file nor a feed"),
        (["127.0.0.1/stream?key=secret"], "^(?!.*secret)"),
    ],
)
def test_mistaken_inputs_are_refused(sample, files, inputs, advice):
    with pytest.raises(UsageError, match=advice):
        sample(*inputs, follow=True)


def test_the_window_of_a_pipe_moves_with_the_clock(tmp_path):
    with running(tmp_path, "-", "--size=5", "--window=3s") as run:
        run.answer_when(lambda answer: not answer["rows"])
        print("old", file=run.process.stdin, flush=True)
        run.answer_when(lambda answer: answer["rows"] == ["old"])
        run.answer_when(lambda answer: not answer["rows"])
        assert run.process.communicate("new\n")[0] == "new\n"


def test_a_feed_loses_its_deleted_posts_even_from_the_disk(tmp_path):
    with Jetstream() as server:
        args = server.spec, "--size=5", "--by=language", "--state=state"
        with running(tmp_path, *args) as run:
            server.wait_for_connection()
            kept = [post("stays", "k1"), post("bleibt", "k2", langs=["de"])]
            server.publish([*kept, post("secret", "k3"), post("secret too", "k1", "did:plc:gone")])
            run.answer_when(lambda answer: answer["sampled"] == 3, "en")
            server.publish([deletion("k3"), account("did:plc:gone")])
            run.answer_when(lambda answer: answer["sampled"] == 2)
            assert not any(
                b"secret" in item.read_bytes() for item in (tmp_path / "state").iterdir()
            )
        with running(tmp_path, *args) as run:
            server.wait_for_connection(2)
            server.publish([post("later", "k4")])
            run.answer_when(lambda answer: answer["sampled"] == 3)
            assert [json.loads(item)["text"] for item in run.stop()] == ["bleibt", "stays", "later"]


def test_a_sender_is_answered_once_its_posts_are_safe(rainband, tmp_path):
    spec = f"listen:{(port := free_port())}"
    assert "--state" in rainband("sample", spec, "--size=5", status=2).stderr
    with running(tmp_path, spec, "--size=5", "--state=state"):
        wait_until(lambda: is_listening(port))
        send_posts(port, {"text": "safe"}).raise_for_status()
    assert json.loads(rainband("sample", "--state=state").stdout)["text"] == "safe"
