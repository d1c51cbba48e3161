"""Commands give the same results with their files on HDFS as with local ones."""

import gzip
import io
import json
import time
from contextlib import nullcontext
from random import Random

import polars as pl
import pytest

from rainband.apps.stories.demo import demo_posts
from rainband.connectors.feeds import record_row
from tests.apps.stories.streams import eventful
from tests.brokers import free_port, is_listening, send_posts, wait_until
from tests.cli.test_stories_resumed import as_lines, size_of, started
from tests.connectors.hdfs.support import conf_folder, restarting

pytestmark = pytest.mark.hadoop

POSTS = demo_posts()
CLICKS = "cookie,campaign,product,click\n1,a,p,1\n2,a,p,0\n3,b,p,1\n"
TABLE = "campaign,clicks,impressions,effectiveness\r\na,1,2,0.5\r\nb,1,1,1.0\r\n"
FAILING = """
from rainband import Bolt, Spout, Topology

class Numbers(Spout):
    outputs = ["number"]

    def next_tuple(self):
        for number in range(6):
            self.emit([number])
        self.done()

class Picky(Bolt):
    def process(self, tup):
        raise ValueError("No.")

class Failing(Topology):
    numbers = Numbers.spec()
    picky = Picky.spec(inputs=[numbers], par=2)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def as_parquet(rows):
    pl.DataFrame(rows).write_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def both(hdfs, tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local", hdfs / "100% a?b #é"


def test_stories_with_every_file(rainband, both, tmp_path):
    first = gzip.compress(as_lines(POSTS[:300]).encode())
    last = [{"id": p.id, "text": p.text, "time": p.time, "author": p.author} for p in POSTS[600:]]
    shown = []
    for folder in both:
        (folder / "day-1.jsonl.gz").write_bytes(first)
        (folder / "day-2.jsonl").write_text(as_lines(POSTS[300:600]))
        (folder / "day-3.parquet").write_bytes(as_parquet(last))
        (folder / "words").write_text("quake earthquake\n")
        files = {"out": "o.csv", "alerts": "a.jsonl", "report": "r.html", "spellings": "words"}
        options = (f"--{option}={folder / name}" for option, name in files.items())
        shown.append(rainband("stories", folder / "day-*", *options, "--workers=2").stdout)
    assert shown[0] == shown[1]
    assert contents(both[0]) == contents(both[1])
    assert (both[1] / "o.csv").read_text().count("\n") > len(POSTS)
    assert list(tmp_path.iterdir()) == [both[0]]


def test_stories_goes_on_with_what_is_new(rainband, hdfs):
    command = "stories", hdfs / "posts.jsonl", "--state=state", "--out", hdfs / "rows.parquet"
    for part in (POSTS[:400], POSTS[400:]):
        (hdfs / "posts.jsonl").append_bytes(as_lines(part).encode())
        rainband(*command)
    parts = [pl.read_parquet(path.read_bytes()) for path in sorted(hdfs.glob("rows*"))]
    assert [part["id"].to_list() for part in parts] == [
        [post.id for post in part] for part in (POSTS[:400], POSTS[400:])
    ]


def test_kills_and_a_datanodes_restart_change_nothing(rainband, hdfs, tmp_path):
    for folder in (tmp_path, hdfs):
        (folder / "posts.jsonl").write_text(as_lines([*POSTS, *eventful(20_000)]))
    rainband("stories", "posts.jsonl", "--window=3000", "--out=rows.jsonl", "--alerts=alerts.jsonl")
    rng, rows, midway = Random(3), hdfs / "rows.jsonl", 0
    command = [str(hdfs / "posts.jsonl"), "--window=3000", "--state=state", f"--out={rows}"]
    command += [f"--alerts={hdfs}/alerts.jsonl"]
    fast_checkpoints = ["-o", "rainband.checkpoint.secs=0.02", "-o", "rainband.batch.size=150"]

    def wait_for_rows(process):
        before = size_of(rows)
        while process.poll() is None and size_of(rows) == before:
            time.sleep(0.02)

    for kill in range(8):
        with started(tmp_path, *command, *fast_checkpoints, f"--workers={kill % 2 + 1}") as process:
            wait_for_rows(process)
            with restarting("datanode") if kill == 1 else nullcontext():
                wait_for_rows(process)
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
            assert "Error" not in process.communicate()[1]
        midway += size_of(rows) < size_of(tmp_path / "rows.jsonl")
    rainband("stories", *command)
    assert contents(hdfs) == {path.name: path.read_bytes() for path in tmp_path.glob("*.jsonl")}
    assert midway >= 4


def test_a_feed_is_recorded_and_the_recording_replayed(rainband, hdfs, tmp_path):
    port, rows, path = free_port(), list(map(record_row, POSTS)), hdfs / "feed.jsonl"
    with started(tmp_path, f"listen:{port}", "--state=state", f"--record={path}"):
        wait_until(lambda: is_listening(port), secs=180)
        send_posts(port, rows, timeout=180).raise_for_status()
        wait_until(lambda: size_of(path) and path.read_text().count("\n") == len(rows), secs=180)
    rainband("stories", path, "--replay-speed=1e9", "--out=rows.csv")
    replayed = pl.read_csv(tmp_path / "rows.csv", infer_schema=False)
    # The posts are dated in the future, so the feed gives them their arrival times, which may tie.
    assert sorted(replayed["id"]) == sorted(post.id for post in POSTS)


def test_evaluate(rainband, both):
    rows = [{"text": post.text, "story": str(number % 9)} for number, post in enumerate(POSTS)]
    shown = []
    for folder in both:
        (folder / "labelled.csv").write_text(pl.DataFrame(rows).write_csv())
        shown.append(rainband("evaluate", folder / "labelled.csv", "--plot", folder / "det.svg"))
    assert shown[0].stdout == shown[1].stdout
    assert contents(both[0]) == contents(both[1])


def test_campaigns_with_dead_letters(rainband, hdfs, tmp_path):
    (hdfs / "in.csv").write_text(f"{CLICKS}4,b,p,perhaps\n")
    files = f"--out={hdfs}/new/out.csv", f"--dead-letters={hdfs}/bad.jsonl"
    for _ in range(2):
        assert f"{hdfs}/bad" in rainband("campaigns", hdfs / "*.csv", *files, status=1).stderr
    assert (hdfs / "new" / "out.csv").read_text() == TABLE
    dead_letters = list(map(json.loads, (hdfs / "bad.jsonl").read_text().splitlines()))
    assert ["perhaps" in str(dead_letter["record"]) for dead_letter in dead_letters] == [True, True]
    assert (hdfs / "bad.jsonl").stat().st_mode & 0o777 == 0o600
    assert not list(tmp_path.iterdir())


def test_the_workers_of_a_topology_share_a_file_of_dead_letters(rainband, hdfs, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING)
    rainband("run", "failing.py", "--workers=2", "--dead-letters", hdfs / "bad.jsonl", status=1)
    dead_letters = map(json.loads, (hdfs / "bad.jsonl").read_text().splitlines())
    assert sorted(dead_letter["values"]["number"] for dead_letter in dead_letters) == list(range(6))


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("campaigns {}/none.csv", "There is no file hdfs://"),
        ("campaigns {}", "is a folder"),
        ("campaigns {}/in.csv --out {}/in.csv", "would be destroyed"),
        ("campaigns {}/in.csv --out {local}/in.csv", "would be destroyed"),
        ("stories {}/in.csv --out {local}/in.csv", "would be destroyed"),
        ("campaigns {guest}/private/in.csv", "Permission denied: user=guest"),
        ("stories {guest}/private/*.csv", "Permission denied: user=guest"),
        ("stories --demo --spellings {}/none", "cannot be read"),
        ("campaigns {}/in.csv --out {guest}/out.csv", "Permission denied: user=guest"),
        ("campaigns {}/in.csv --out {}/12:30.csv", "HDFS allows no colon"),
        ("campaigns webhdfs://127.0.0.1:9866/in.csv", "webhdfs://HOST:PORT/path"),
    ],
)
def test_a_mistake_gets_one_sentence(rainband, hdfs, command, advice):
    (hdfs / "in.csv").write_text(CLICKS)
    (hdfs / "private").mkdir(0o700)
    names = {"guest": f"hdfs://guest@127.0.0.1{hdfs.path}", "local": f"hdfs://localhost{hdfs.path}"}
    stderr = rainband(*command.format(hdfs, hdfs, **names).split(), status=2).stderr
    assert advice in stderr
    assert stderr.count("\n") == 1
    assert (hdfs / "in.csv").read_text() == CLICKS


def test_tls_needs_a_certificate_that_is_trusted(rainband, hdfs, monkeypatch):
    (hdfs / "in.csv").write_text(CLICKS)
    folder = f"swebhdfs://127.0.0.1{hdfs.path}"
    command = "campaigns", f"{folder}/in.csv", f"--out={folder}/out.csv"
    assert "SSL_CERT_FILE" in rainband(*command, status=2).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(conf_folder() / "server.pem"))
    rainband(*command)
    assert (hdfs / "out.csv").read_text() == TABLE


def test_the_hdfs_user_comes_from_the_url_or_the_environment(rainband, hdfs, monkeypatch):
    def refusal(host):
        out = f"--out=hdfs://{host}{hdfs.path}/out.csv"
        return rainband("campaigns", hdfs / "in.csv", out, status=2).stderr

    (hdfs / "in.csv").write_text(CLICKS)
    with monkeypatch.context() as patch:
        patch.setenv("HADOOP_USER_NAME", "ann")
        assert "user=ann" in refusal("127.0.0.1")
        assert "user=bob" in refusal("bob@127.0.0.1")
        # Without Kerberos, HDFS takes the bearer of a token for nobody.
        patch.setenv("RAINBAND_HDFS_TOKEN", "secret")
        stderr = refusal("127.0.0.1")
    assert "user=dr.who" in stderr
    assert "secret" not in stderr
