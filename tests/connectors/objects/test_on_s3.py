"""The real command beside a real S3 server, through kills and outages."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from rainband import RainbandError
from rainband.apps.stories.demo import demo_posts
from rainband.connectors import read_dead_letters
from servers.s3 import PORT
from tests.brokers import free_port, killed, unique_name, wait_until
from tests.cli.test_stories_resumed import as_lines
from tests.connectors.files.harness import read
from tests.connectors.objects.support import objects_in, rows_of
from tests.engines.support import command, process_group

pytestmark = pytest.mark.servers

PROGRAM = Path(__file__).parents[2] / "flow" / "programs" / "objects.py"
QUICKLY = "rainband.checkpoint.secs=0.05", "rainband.sink.buffer.secs=0.2", "rainband.batch.size=50"
CLICKS = "cookie,campaign,product,click\n1,a,p,1\n2,a,p,0\n3,b,p,1\n"


class Copier:
    def __init__(self, folder, local):
        self.folder, self.local, self.count = folder, local, 0
        self.dead_letters = folder / "dead.jsonl"
        code = PROGRAM.read_text().replace("URL", str(folder)).replace("NAME", unique_name())
        (local / "copier.py").write_text(code)

    def add(self, more):
        numbers = range(self.count, self.count + more)
        (self.folder / "in" / str(self.count)).write_text("\n".join(map(str, numbers)))
        self.count += more

    def started(self, **environment):
        options = [f"--dead-letters={self.dead_letters}", *(f"-o{each}" for each in QUICKLY)]
        arguments = ["run", "copier.py", "--state=state", *options]
        return process_group(arguments, environment, cwd=self.local)

    def objects(self):
        return set(objects_in(self.folder / "out"))

    def written(self):
        return [int(row["n"]) for row in rows_of(self.folder / "out" / "rows.csv")]

    def await_rows(self):
        wait_until(lambda: self.written()[-1:] == [self.count - 1])

    def check(self):
        expected = [number for number in range(self.count) if number % 500]
        assert self.written() == expected
        assert sorted(row["n"] for row in rows_of(self.folder / "out" / "parts")) == expected
        dead_letters = read(read_dead_letters(self.dead_letters, "map")).records
        assert dead_letters == list(range(0, self.count, 500))


@pytest.fixture
def copier(s3, tmp_path):
    return Copier(s3, tmp_path)


@pytest.mark.parametrize(
    ("follow", "kills"),
    [(True, 2), *(pytest.param(each, 12, marks=pytest.mark.long) for each in (False, True))],
)
def test_kills_lose_and_repeat_nothing(copier, follow, kills):
    chance, environment = random.Random(3), {"FOLLOW": "1"} if follow else {}
    for _ in range(kills):
        copier.add(600)
        before = copier.objects()
        with copier.started(PAUSE_SECS="0.02", **environment):
            wait_until(lambda: any("token" not in key for key in copier.objects() - before))  # noqa: B023
            time.sleep(chance.uniform(0, 0.3))
        assert len(copier.written()) < copier.count - copier.count // 500 - 1
    with copier.started(**environment) as process:
        if follow:
            copier.await_rows()
            process.terminate()
        assert "Traceback" not in process.communicate()[1]
    copier.check()
    assert [key for key in copier.objects() if "/." in f"/{key}"] == []
    state = b"".join(file.read_bytes() for file in (copier.local / "state").iterdir())
    assert b"rainband-test" not in state  # Both the key and the secret begin so.


def test_the_next_run_removes_the_hidden_objects_of_a_killed_run_without_a_state(copier):
    copier.add(1200)
    arguments = ["run", "copier.py", *(f"-o{each}" for each in QUICKLY)]
    environment = {"TMPDIR": str(copier.local)}
    with process_group(arguments, environment | {"PAUSE_SECS": "0.02"}, cwd=copier.local):
        wait_until(lambda: any("token" not in key for key in copier.objects()))
    with process_group(arguments, environment, cwd=copier.local) as process:
        process.communicate()
    assert [key for key in copier.objects() if "/." in f"/{key}"] == []


def test_an_outage_is_waited_out(copier):
    copier.add(1200)
    with copier.started(PAUSE_SECS="0.02", FOLLOW="1") as process:
        wait_until(copier.written)
        with killed("s3", PORT):
            assert any("Waiting for S3" in line for line in process.stderr)
        copier.add(100)
        copier.await_rows()
        process.terminate()
        assert "Error" not in process.communicate()[1].replace("ConnectionError", "").replace(
            "ZeroDivisionError", ""
        )
    copier.check()


@pytest.mark.long
def test_a_long_outage_stops_the_job_and_the_next_run_goes_on(copier):
    copier.add(1200)
    with copier.started(PAUSE_SECS="0.02", RAINBAND_OBJECT_STORE_PATIENCE="1") as process:
        wait_until(copier.objects)
        with killed("s3", PORT):
            assert "S3 did not serve" in process.communicate()[1]
    with copier.started() as process:
        process.communicate()
    copier.check()


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "rainband-test-wrong"}, "S3 denied access"),
        pytest.param(
            {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
            "no valid credentials",
            marks=pytest.mark.long,
        ),
        pytest.param(
            {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"},
            "S3 cannot be reached",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_wrong_setting_is_explained_without_a_secret(rainband, s3, monkeypatch, change, advice):
    for name, value in change.items():
        monkeypatch.setenv(name, value)
    errors = rainband("campaigns", s3 / "in.csv", status=2).stderr
    assert advice in errors
    assert "rainband-test" not in errors


def test_an_upload_to_a_store_that_hangs_ends(s3, monkeypatch):
    (path := s3 / "out").write_text("old")
    monkeypatch.setenv("RAINBAND_OBJECT_STORE_PATIENCE", "0")
    monkeypatch.setattr("rainband.fs.objects.s3._UPLOAD_SECS", 0.1)
    server = int(Path(os.environ["RAINBAND_CLUSTER"], "s3.pid").read_text())
    os.kill(server, signal.SIGSTOP)
    try:
        with pytest.raises(RainbandError, match="did not answer"):
            path.write_bytes(b"new")
    finally:
        os.kill(server, signal.SIGCONT)


@pytest.fixture
def large(tmp_path):
    """The smallest file that s3fs uploads in parts."""
    with (path := tmp_path / "large").open("wb") as file:
        file.truncate(100 << 20)
    return path


def test_a_large_upload_does_not_replace_what_was_written_after_its_check(s3, large):
    (path := s3 / "out").write_text("old")

    def check():
        if path.read_text() == "successor":
            raise TimeoutError
        path.write_text("successor")

    with pytest.raises(TimeoutError):
        path.replace_if(large, check)
    assert path.read_text() == "successor"


def test_a_failure_to_abort_does_not_hide_why_a_large_upload_failed(s3, large, monkeypatch):
    from s3fs import S3FileSystem

    call = S3FileSystem._call_s3

    async def denying_aborts(fs, method, *defaults, **request):
        if method == "abort_multipart_upload":
            raise PermissionError
        return await call(fs, method, *defaults, **request)

    monkeypatch.setattr(S3FileSystem, "_call_s3", denying_aborts)
    (path := s3 / "out").write_text("old")
    with pytest.raises(FileExistsError):
        path.create(large)


def test_a_large_upload_aborts_what_a_killed_one_left(s3, large):
    def call(method, **request):
        bucket = s3.bucket.authority
        return s3.bucket.request("", lambda fs, _: fs.call_s3(method, Bucket=bucket, **request))

    (path := s3 / "out").write_text("old")
    keys = [path.key, f"{path.key}-other"]
    for key in keys:
        call("create_multipart_upload", Key=key)
    path.replace_if(large, lambda: None)
    assert path.stat().st_size == large.stat().st_size
    left = [call("list_multipart_uploads", Prefix=key).get("Uploads", ()) for key in keys]
    assert {upload["Key"] for uploads in left for upload in uploads} == {keys[1]}


@pytest.fixture
def both(s3, tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local", s3 / "100% a?b #é"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_campaigns_gives_the_same_file_as_on_a_disk(rainband, both):
    for folder in both:
        (folder / "in.csv").write_text(CLICKS)
        rainband("campaigns", folder / "in.csv", "--out", folder / "out.csv")
    assert contents(both[0]) == contents(both[1])


@pytest.mark.long
def test_the_other_commands_give_the_same_files_as_on_a_disk(rainband, both):
    for folder in both:
        (folder / "day-1.jsonl").write_text(as_lines(demo_posts()))
        files = {"out": "o.csv", "alerts": "a.jsonl", "report": "r.html", "stories": "s.csv"}
        options = (f"--{option}={folder / name}" for option, name in files.items())
        rainband("stories", folder / "day-*", *options, "--workers=2")
        rainband("sample", folder / "day-*", "-n5", "--seed=1", "--out", folder / "some.jsonl")
        labelled = "".join(f"{n},{n % 2},news about {'ab'[n % 2] * 5}\n" for n in range(6))
        (folder / "labelled.csv").write_text(f"id,story,text\n{labelled}")
        rainband("evaluate", folder / "labelled.csv", "--plot", folder / "det.svg")
    assert contents(both[0]) == contents(both[1])


@pytest.mark.storm
@pytest.mark.long
def test_workers_on_storm_read_and_write_s3(copier):
    """It needs `python -m servers.s3 python -m servers.storm`."""
    copier.add(1200)
    state = f"{os.environ['RAINBAND_REDIS']}?name={unique_name()}"
    options = "--wait", "--state", state, "--dead-letters", copier.dead_letters
    command("submit", "copier.py", *options, cwd=copier.local, status=1)
    copier.check()
    logs = (Path(os.environ["RAINBAND_CLUSTER"]) / "logs").rglob("*.log")
    assert not any("rainband-test-secret" in log.read_text(errors="replace") for log in logs)
