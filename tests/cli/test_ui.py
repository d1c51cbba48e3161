"""The real command, with its standard error on a terminal or in a file."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.brokers import unique_name
from tests.engines.support import RAINBAND, call_with_stock_client, command, submitted, wait_until
from tests.web.monitors import client_of

WORD_COUNT = Path(__file__).parents[2] / "examples" / "word_count.py"
STAYS_OPEN = "stays up until you press Ctrl-C"
IMPRESSIONS = """cookie,campaign,product,click,time
ann,spring,tea,1,2024-03-04T12:00:00Z
ann,spring,tea,1,2024-03-04T12:10:00Z
bob,spring,jam,1,2024-03-04T12:20:00Z
bob,autumn,tea,0,2024-03-04T12:30:00Z
bob,spring,tea,0,2024-03-04T13:30:00Z
"""
TOTALS = [["spring", 2, 4, 0.5], ["autumn", 0, 1, 0.0]]
HOURS = [
    ["2024-03-04T13:00:00+00:00", "spring", 0, 1, 0.0],
    ["2024-03-04T12:00:00+00:00", "spring", 2, 3, 2 / 3],
    ["2024-03-04T12:00:00+00:00", "autumn", 0, 1, 0.0],
]
FLOW = """
from rainband import Flow
from rainband.connectors import read_values, write_jsonl

flow = Flow("inverses")
inverses = flow.read(read_values([1, 0, 2])).map(lambda n: 1 / n)
inverses.show_counter("Sum", float)
inverses.write(write_jsonl("out.jsonl"))
"""
SERVING = """
from rainband import Flow
from rainband.connectors import read_values

flow = Flow("shown")
letters = flow.read(read_values(list("abracadabra")))
letters.show_counter("Seen")
letters.key_by(str).count().show_table("Letters", rows=1)
flow.function("keeps-it-alive").reply()
"""


class Session:
    def __init__(self, process, errors):
        self.process, self.stderr = process, ""
        self.reader = threading.Thread(target=self._read, args=[errors])
        self.reader.start()

    def _read(self, errors):
        with suppress(OSError):  # A terminal has no end of file.
            while piece := os.read(errors, 4096):
                self.stderr += piece.decode()
        os.close(errors)

    def wait_for(self, pattern):
        def find():
            assert self.reader.is_alive() or re.search(pattern, self.stderr), self.stderr
            return re.search(pattern, self.stderr)

        return wait_until(find, pattern, 300)[0]

    def client(self):
        token = Path(self.wait_for(r"/\S+/token(?=\s)")).read_text()
        return client_of(self.wait_for(r"http://\S+/(?=\s)"), token)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(120)


@pytest.fixture
def session(tmp_path):
    """Starts the command with a fake browser, which records the page that it was given."""
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o700)
    (tmp_path / "ads.csv").write_text(IMPRESSIONS)
    environment = os.environ | {"BROWSER": str(browser), "RAINBAND_UI_TOKEN": ""}

    @contextmanager
    def start(*args, terminal=True, **variables):
        errors, child_end = pty.openpty() if terminal else os.pipe()
        with (
            (tmp_path / "stdout").open("w") as stdout,
            subprocess.Popen(
                [*RAINBAND, *map(str, args), "--ui-address=0"],
                cwd=tmp_path,
                env=environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=child_end,
            ) as process,
        ):
            os.close(child_end)
            running = Session(process, errors)
            try:
                yield running
            finally:
                process.kill()
                running.reader.join()
        assert "Traceback (most recent call last)" not in running.stderr

    return start


def test_at_a_terminal_a_finished_flow_stays_up_with_its_outputs_written(session, tmp_path):
    (tmp_path / "job.py").write_text(FLOW.replace("1, 0, 2", "1, 2"))
    with session("run", "job.py") as run, run.client() as client:
        run.wait_for(STAYS_OPEN)
        assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
        assert client.get("/api/panels/sum").json() == {"value": 1.5}
        opened = wait_until(lambda: "".join(map(Path.read_text, tmp_path.glob("opened"))), "a page")
        login_page = Path(unquote(urlsplit(opened.strip()).path))
        token = client.headers["Authorization"].removeprefix("Bearer ")
        assert f"{client.base_url}#token={token}" in login_page.read_text()
        assert {
            item.stat().st_mode & 0o077
            for item in (login_page.parent, *login_page.parent.iterdir())
        } == {0}
        assert run.interrupt() == 0
    assert token not in run.stderr + opened
    assert STAYS_OPEN in run.stderr.splitlines()[-1]
    assert len(run.stderr.splitlines()) == 3
    assert not login_page.parent.exists()


def test_dead_letters_still_fail_a_command_that_stayed_up(session, tmp_path):
    (tmp_path / "job.py").write_text(FLOW)
    with session("run", "job.py", "--workers=2") as run, run.client() as client:
        run.wait_for(STAYS_OPEN)
        assert client.get("/api/panels/sum").json() == {"value": 1.5}
        assert run.interrupt() == 1


@pytest.fixture(params=[signal.default_int_handler, signal.SIG_IGN], ids=["default", "ignored"])
def _inherited_sigint(request):
    """A script's `command &` starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, request.param)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("_inherited_sigint")
def test_a_finished_topology_stays_up_too(session, tmp_path):
    with session("run", WORD_COUNT) as run, run.client() as client:
        run.wait_for(STAYS_OPEN)
        assert (tmp_path / "stdout").read_text().split()[:2] == ["5", "rain"]
        wait_until(lambda: client.get("/health").json() == {"status": "ended"}, "the end")
        assert run.interrupt() == 0


def test_a_script_gets_the_same_results_and_no_wait_browser_or_token(session, rainband, tmp_path):
    secret = "a-secret-of-some-length"
    with session(
        "campaigns", "ads.csv", "--out=-", terminal=False, RAINBAND_UI_TOKEN=secret
    ) as run:
        assert run.process.wait(120) == 0
    assert (tmp_path / "stdout").read_text() == rainband("campaigns", "ads.csv", "--out=-").stdout
    assert re.fullmatch(
        r"The dashboard is at http://127\.0\.0\.1:\d+/\n5 impressions .*\n", run.stderr
    )
    assert not (tmp_path / "opened").exists()


def rows_of(client):
    return client.get("/api/panels/campaigns").json().get("rows")


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ("--approximate", TOTALS),
        ("--window=1h -o rainband.tasks=3", HOURS),
        ("--window=1h --approximate --lateness=1m", HOURS),
    ],
)
def test_campaigns_after_the_input(session, options, rows):
    with session("campaigns", "ads.csv", *options.split()) as run, run.client() as client:
        run.wait_for(STAYS_OPEN)
        assert rows_of(client) == rows
        series = client.get("/api/panels/effectiveness").json()["series"]
        assert [item["name"] for item in series] == ["autumn", "spring"]
        assert series[1]["points"][-1][1] == rows[0][-1]
        assert run.interrupt() == 0


def test_closed_windows_outlast_a_run_without_the_dashboard(session, rainband):
    options = "campaigns", "ads.csv", "--window=1h", "--lateness=1m", "--state=state"
    rainband(*options)
    with session(*options) as run, run.client() as client:
        run.wait_for(STAYS_OPEN)
        assert rows_of(client) == HOURS


@pytest.mark.parametrize(("options", "rows"), [([], TOTALS), (["--window=1h"], HOURS)])
def test_campaigns_while_following(session, options, rows):
    with (
        session("campaigns", "ads.csv", "--follow", *options, terminal=False) as run,
        run.client() as client,
    ):
        wait_until(lambda: rows_of(client) == rows, "the scores")
        columns = client.get("/api/panels/campaigns").json()["columns"]
        assert columns[-4:] == ["campaign", "clicks", "impressions", "effectiveness"]
        assert client.post("/api/control", json={"action": "pause"}).json()["status"] == "paused"
        assert run.interrupt() == 130


@pytest.mark.parametrize(
    ("address", "words"),
    [("there", "PORT or HOST:PORT"), ("99999", "up to 65535"), ("0.0.0.0:0", "RAINBAND_UI_TOKEN")],
)
def test_a_bad_address_is_refused_before_any_work(rainband, monkeypatch, address, words):
    monkeypatch.delenv("RAINBAND_UI_TOKEN", raising=False)
    done = rainband("run", WORD_COUNT, "--ui-address", address, status=2)
    assert words in done.stderr
    assert not done.stdout


def new_state():
    return f"--state={os.environ['RAINBAND_REDIS']}?name={unique_name()}"


@pytest.mark.storm
def test_the_dashboard_of_a_flow_on_storm(session, tmp_path):
    (tmp_path / "live.py").write_text(SERVING)
    with (
        submitted(tmp_path / "live.py", "shown", new_state()),
        session("ui", "shown", terminal=False) as run,
        run.client() as client,
    ):
        assert [item["name"] for item in client.get("/api/panels").json()] == ["seen", "letters"]
        wait_until(lambda: client.get("/api/panels/seen").json() == {"value": 11}, "the count")
        assert client.get("/api/panels/letters").json()["rows"] == [["a", 5]]
        with pytest.raises(TimeoutError):
            call_with_stock_client("shown.panel.letters", "", secs=1)
        assert client.get("/api/overview").json()["engine"] == "storm"
        assert 'topology="shown"' in client.get("/metrics").text
        assert client.post("/api/control", json={"action": "pause"}).json()["status"] == "paused"
        assert run.interrupt() == 0
        assert "shown" in [item["name"] for item in json.loads(command("list", "--json").stdout)]


@pytest.mark.storm
def test_campaigns_on_storm_are_shown_while_they_run(session, tmp_path):
    cluster = f"--storm={os.environ['RAINBAND_STORM']}", new_state()
    with session("campaigns", "ads.csv", "--out=-", *cluster, terminal=False) as run:
        run.wait_for("The dashboard is at")
        assert run.process.wait(300) == 0
    assert len((tmp_path / "stdout").read_text().splitlines()) == 2
