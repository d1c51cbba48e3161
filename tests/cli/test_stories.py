import csv
import gzip
import json
import signal
import subprocess
import sys
from datetime import datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

import polars as pl
import pytest

from rainband.apps.stories.demo import EVENTS, demo_posts
from tests.engines.support import wait_until

POSTS = [
    {
        "id": "1",
        "text": "=cmd() harbour fire \x1b]0;x\x07 [red]now",
        "time": "2030-01-01T00:00:00Z",
        "author": "@ana",
    },
    {"id": "2", "text": "harbour fire, cmd\nred", "time": "2030-01-01T00:00:01.5Z", "author": None},
    {"id": "3", "text": "kittens", "time": None, "author": "ben"},
]
LINES = "".join(json.dumps(post) + "\n" for post in POSTS)


@pytest.fixture(autouse=True)
def posts(tmp_path):
    (tmp_path / "posts.jsonl").write_text(LINES)


def test_the_demo_shows_its_events_and_says_that_they_are_fictional(rainband):
    done = rainband("stories", "--demo")
    assert "fictional" in done.stderr
    assert all(event.first in done.stdout for event in EVENTS)


def test_standard_input_to_standard_output(rainband):
    done = rainband("stories", "-", "--out", "-", stdin=LINES + LINES + "{oops\n")
    first, second, third = map(json.loads, done.stdout.splitlines())
    judged = {"novelty": 1.0, "first": True, "nearest": None, "story": "1", "event": "1"}
    assert first == POSTS[0] | judged
    assert (second["nearest"], second["story"], third["time"]) == ("1", "1", None)
    assert "standard input:7: skipped" in done.stderr
    assert "1 bad record skipped; 3 repeated ids dropped" in done.stderr


def test_a_home_that_cannot_be_written_does_not_stop_it(rainband, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "posts.jsonl"))
    assert "harbour" in rainband("stories", "posts.jsonl").stdout


def test_a_posts_text_cannot_drive_the_terminal(rainband):
    shown = rainband("stories", "posts.jsonl").stdout
    assert "[red]now" in shown
    assert not {"\x1b", "\x07"} & set(shown)


def test_csv_holds_no_formula(rainband, tmp_path):
    rainband("stories", "posts.jsonl", "--out", "rows.csv")
    with (tmp_path / "rows.csv").open(newline="", encoding="utf-8") as file:
        first, second, _ = csv.DictReader(file)
    assert (first["text"][:5], first["author"], first["first"]) == ("'=cmd", "'@ana", "true")
    assert second["text"] == POSTS[1]["text"]


def test_parquet_keeps_types(rainband, tmp_path):
    rainband("stories", "posts.jsonl", "--out", "rows.parquet")
    rows = pl.read_parquet(tmp_path / "rows.parquet")
    assert rows["id", "first", "time"].rows() == [
        (post["id"], post["id"] != "2", post["time"] and datetime.fromisoformat(post["time"]))
        for post in POSTS
    ]
    assert {path.name for path in tmp_path.iterdir()} == {"posts.jsonl", "rows.parquet"}


def test_an_empty_input_gives_an_empty_table(rainband, tmp_path):
    rainband("stories", "-", "--out", "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").shape == (0, 9)
    rainband("stories", "-", "--out", "rows.csv")
    assert pl.read_csv(tmp_path / "rows.csv").shape == (0, 9)


@pytest.mark.parametrize("out", ["./posts.jsonl", "link.jsonl"])
def test_out_never_destroys_an_input(rainband, tmp_path, out):
    (tmp_path / "link.jsonl").symlink_to("posts.jsonl")
    assert "is an input" in rainband("stories", "p*.jsonl", "--out", out, status=2).stderr
    assert (tmp_path / "posts.jsonl").read_text() == LINES


def test_a_truncated_archive_fails_and_replaces_nothing(rainband, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(LINES.encode())[:-4])
    (tmp_path / "rows.jsonl").write_text("yesterday")
    done = rainband("stories", "cut.gz", "--out", "rows.jsonl", status=1)
    assert "cut.gz is cut short" in done.stderr
    assert "harbour" in done.stdout
    assert (tmp_path / "rows.jsonl").read_text() == "yesterday"
    assert len((tmp_path / "rows.partial.jsonl").read_text().splitlines()) == 3


def test_a_pipe_is_answered_at_once_and_ctrl_c_ends_it():
    command = [sys.executable, "-m", "rainband", "stories", "-", "--out", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for line in LINES.splitlines():
            print(line, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == json.loads(line)["id"]
        process.send_signal(signal.SIGINT)
        assert "2 posts, 2 authors" in process.stderr.read()
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "or --demo"),
        (["missing.csv"], "no file missing.csv"),
        (["."], "is a folder"),
        (["posts.jsonl", "--out", "rows.doc"], ".jsonl, .csv or .parquet"),
        (["posts.jsonl", "--out", "none/rows.csv"], "cannot be written"),
        (["posts.jsonl", "--out", "rows.csv", "--text-column", "x"], "no column 'x'"),
        (["posts.jsonl", "--horizon", "soon"], "as in 36h"),
        (["posts.jsonl", "--alerts", "alerts.doc"], ".jsonl, .csv or .parquet"),
        (["posts.jsonl", "--stories", "stories.doc"], ".jsonl, .csv or .parquet"),
        (["posts.jsonl", "--since", "03/04/2024"], "as 2024-03-14"),
        (["posts.jsonl", "--since", "2030-01-02", "--until", "2030-01-01"], "earlier than"),
        (["posts.jsonl", "--sensitivity", "nan"], "from 0.25 to 4"),
        (["--state", "none"], "no state in none"),
        (["--state", ".", "--alerts", "a.csv"], "with another --state"),
        (["posts.jsonl", "--alerts", "posts.jsonl"], "is an input"),
        (["posts.jsonl", "--alerts", "-", "--out", "-"], "different places"),
        (["posts.jsonl", "--alerts", "a.jsonl", "--out", "./a.jsonl"], "different places"),
        (["posts.jsonl", "--alerts", "a.jsonl", "--text-column", "x"], "no column 'x'"),
        (["posts.jsonl", "--report", "page.pdf"], "in .html"),
        (["posts.jsonl", "--report", "none/page.html"], "cannot be written"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing_behind(rainband, tmp_path, args, message):
    assert message in rainband("stories", *args, status=2).stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["posts.jsonl"]


def test_alerts_are_shown_and_written_while_standard_output_holds_only_rows(rainband, tmp_path):
    done = rainband("stories", "--demo", "--out", "-", "--alerts", "alerts.jsonl", "--top", 0)
    assert len(list(map(json.loads, done.stdout.splitlines()))) == len(demo_posts())
    written = (tmp_path / "alerts.jsonl").read_text()
    alerts = map(json.loads, written.splitlines())
    firsts = [alert["first_post"]["text"] for alert in alerts if not alert["is_update"]]
    assert firsts == [event.first for event in EVENTS]
    assert all(first in done.stderr for first in firsts)
    assert rainband("stories", "--demo", "--alerts", "-").stdout == written


def test_a_run_without_alerts_leaves_an_empty_file(rainband, tmp_path):
    (tmp_path / "alerts.jsonl").write_text("yesterday")
    rainband("stories", "posts.jsonl", "--alerts", "alerts.jsonl")
    assert (tmp_path / "alerts.jsonl").read_text() == ""


def test_an_alert_is_in_its_file_while_the_input_is_still_open(tmp_path):
    path = tmp_path / "alerts.jsonl"
    command = [sys.executable, "-m", "rainband", "stories", "-", "--alerts", path, "--top=0"]
    pipes = dict.fromkeys(["stdin", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        for post in demo_posts()[:600]:
            print(json.dumps({"id": post.id, "text": post.text}), file=process.stdin, flush=True)
        assert "orrin" in next(line for line in process.stderr if line.startswith("Alert"))
        wait_until(path.exists, "the file")
        assert EVENTS[0].first in path.read_text()
        process.communicate()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.links, self.text = [], set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def test_the_report_has_each_story_with_its_timeline_and_alert(rainband, tmp_path):
    rainband("stories", "--demo", "--report", "day.html")
    page = Page(tmp_path / "day.html")
    assert all(event.first in page.text for event in EVENTS)
    assert {page.tags.count(tag) for tag in ("article", "polyline", "line")} == {len(EVENTS)}
    assert page.tags.count("li") == len(EVENTS) + page.text.count("Update: ")


def test_markup_in_a_post_is_only_text_in_the_report(rainband, tmp_path):
    markup = '</p><script>x()</script><img src="x" onerror="x()"> &lt; harbour fire'
    post = {"text": markup, "author": markup, "link": "javascript:x()"}
    lines = "".join(json.dumps(post | {"id": f"<b>{n}"}) + "\n" for n in range(2))
    rainband("stories", "-", "--report", "page.html", stdin=lines)
    page = Page(tmp_path / "page.html")
    assert markup in page.text
    assert not {"script", "img", "b", "a", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes


def test_the_report_links_to_posts_on_the_web(rainband, tmp_path):
    links = ['https://news.example/1?a="b"&c', "https://news.example@other.example/2"]
    lines = "".join(json.dumps({"text": "harbour fire", "link": link}) + "\n" for link in links)
    rainband("stories", "-", "--report", "page.html", stdin=lines)
    page = Page(tmp_path / "page.html")
    assert set(page.links) == {links[0]}
    assert links[1] in page.text


def test_evaluate(rainband, tmp_path):
    (tmp_path / "labelled.csv").write_text(
        "text,story\nharbour fire,A\ncats,\nharbour fire,A\nblaze at docks,A\nmayor quits,B\n"
    )
    # One of A's two followers is flagged, and its best match has two of its three posts.
    scores = json.loads(rainband("evaluate", "labelled.csv", "--json").stdout)
    assert scores == {"c_min": 1.0, "cost": 4.9 / 2, "f1": (0.8 + 1) / 2}
    assert "false alarms" in rainband("evaluate", "labelled.csv", "--plot", "det.svg").stdout
    assert ElementTree.parse(tmp_path / "det.svg").find("{*}polyline").get("points")
    assert "--label-column" in rainband("evaluate", "posts.jsonl", status=2).stderr


def test_the_summary_names_missing_texts_and_authors(rainband):
    done = rainband("stories", "-", stdin="id,text\n1,harbour fire\n2,\n")
    assert "1 post without a text (see --text-column); no author column in 1 input" in done.stderr
