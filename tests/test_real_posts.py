"""The whole command on real posts."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from benchmarks.alerts import measure
from benchmarks.events import score_alerts
from benchmarks.planting import read_crises, read_posts, starts
from rainband.connectors.posts import Post, PostReader

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "posts", "bad_records"),
    [
        ("bluesky_jetstream.jsonl", 17, 0),
        ("feed_atom_reddit.xml", 25, 0),
        ("feed_rss2_cloudflare.xml", 1, 0),
        ("feed_rss2_spiegel.xml", 1, 0),
        ("mastodon_statuses.json", 20, 0),
        ("reddit_pushshift_comments.jsonl", 25, 0),
        ("reddit_pushshift_submissions.jsonl", 25, 0),
        ("twarc2_flat.jsonl", 43, 0),
        ("twarc2_page.jsonl.gz", 100, 0),
        ("twarc2_stream_with_error.jsonl", 7, 1),
        ("tweets_spreadsheet.csv", 1512, 0),
        ("twitter_archive_tweets.js", 173, 0),
        ("twitter_v1_stream_2019.jsonl", 52, 0),
        ("twitter_v1_thesis_2013.jsonl", 104, 0),
        ("wikimedia_recentchange.jsonl", 82, 0),
    ],
)
def test_files_as_their_users_have_them(data, name, posts, bad_records):
    reader = PostReader(data / "formats" / name)
    found = [event for event in reader if isinstance(event, Post)]
    assert (len(found), reader.bad_records) == (posts, bad_records)
    assert all(post.time and post.link and "#" not in post.id for post in found)
    assert sum(bool(post.text) for post in found) >= 0.7 * posts


@pytest.mark.parametrize(
    ("name", "c_min", "f1"),
    [
        ("trec_mb_2011", 0.72, 0.70),
        ("crisislex_t26", 0.20, 0.68),
        ("googlenews_untimed", 0.26, 0.78),
    ],
)
def test_quality_holds_and_an_independent_scorer_agrees(rainband, data, tmp_path, name, c_min, f1):
    labelled = data / "labelled" / f"{name}.jsonl.gz"
    rainband("stories", labelled, "--out", "rows.jsonl")
    scorer = [sys.executable, data.parent / "tools" / "score.py", labelled, tmp_path / "rows.jsonl"]
    scores = json.loads(subprocess.check_output(scorer))
    assert json.loads(rainband("evaluate", labelled, "--json").stdout) == scores
    assert scores["c_min"] <= c_min
    assert scores["f1"] >= f1
    assert scores["cost"] < min(1, scores["c_min"] + 0.15)


def test_order_threads_and_later_posts_change_no_row(rainband, data, tmp_path):
    stream = data / "streams" / "stocknet_tweets.jsonl.gz"
    half = gzip.decompress(stream.read_bytes()).splitlines(keepends=True)[:48_000]
    Random(0).shuffle(half)
    (tmp_path / "half.jsonl").write_bytes(b"".join(half))
    rainband("stories", stream, "--out", "whole.jsonl")
    rainband("stories", "half.jsonl", "--out", "part.jsonl", "--threads", 1)
    part = (tmp_path / "part.jsonl").read_bytes()
    assert part.count(b"\n") == 48_000
    assert (tmp_path / "whole.jsonl").read_bytes().startswith(part)


def test_half_a_million_tweets_give_news_early_and_at_a_steady_rate(rainband, data, tmp_path):
    stream = data / "streams" / "congress_500k.jsonl.zst"
    done = rainband("stories", stream, "--alerts=alerts.jsonl", "--top=30")
    assert "500,000 posts" in done.stderr
    assert "&amp;" not in done.stdout + done.stderr
    stories = done.stdout.strip().split("\n\n")
    (ginsburg,) = [story for story in stories if "ginsburg" in story.splitlines()[0]]
    assert "First: 2020-09-18 23:3" in ginsburg
    assert any("First: 2021-01-06 18:" in story for story in stories[:5])
    assert not any("happy" in story.splitlines()[0] for story in stories)

    scores = score_alerts(stream, tmp_path / "alerts.jsonl")
    assert scores["alerted"] >= 0.9
    assert scores["early"] >= 0.65  # Processors differ in the last digits, and so by an event.
    assert scores["right_first"] >= 0.75
    assert scores["per_10k"] <= 15
    alerts = (tmp_path / "alerts.jsonl").read_bytes().splitlines()
    months = Counter(json.loads(alert)["time"][:7] for alert in alerts)
    assert months["2021-09"] >= months["2020-09"] / 2


def test_a_stream_with_little_news_says_so(rainband, data):
    done = rainband("stories", data / "streams" / "twitter_sample_2019.jsonl.gz")
    assert done.stdout.count("First:") < 5
    assert "like news" in done.stderr


def test_the_events_benchmarks_short_form(data):
    stream = data / "labelled" / "trec_mb_2011.jsonl.gz"
    command = [sys.executable, "-m", "benchmarks.events", stream, "--sensitivity=1"]
    assert "| `trec_mb_2011` | 1 | 10 |" in subprocess.check_output(command, text=True)


def test_the_benchmarks_short_form(data):
    posts = data / "streams" / "stocknet_tweets.jsonl.gz"
    command = [sys.executable, "-m", "benchmarks.stories", posts, "--limit=20000", "--runs=1"]
    assert "rainband, `lsh`" in subprocess.check_output(command, text=True)


def test_the_scaling_benchmarks_short_forms(data):
    posts = data / "streams" / "twitter_sample_2019.jsonl.gz"
    for name, option, row in [
        ("scaling", "--rounds=1", "One core"),
        ("endurance", "--laps=3", "70,623"),
    ]:
        command = [sys.executable, "-m", f"benchmarks.stories_{name}", posts, option]
        assert f"| {row} |" in subprocess.check_output(command, text=True)


def test_the_live_benchmarks_short_forms(data):
    posts = data / "streams" / "stocknet_tweets.jsonl.gz"
    soak = ["--minutes=0.2", "--rate=1500", "--burst-secs=1", "--drops=2", "--browsers=2"]
    for name, options, row in [
        ("soak", soak, "2"),
        ("dashboard", ["--rounds=1"], "With a new tab"),
    ]:
        command = [sys.executable, "-m", f"benchmarks.{name}", posts, *options]
        assert f"| {row} |" in subprocess.check_output(command, text=True)


def test_the_topology_benchmarks_short_form(data):
    posts = data / "streams" / "stocknet_tweets.jsonl.gz"
    options = ["--size=5000", "--most-tasks=2"]
    command = [sys.executable, "-m", "benchmarks.topologies", posts, *options]
    assert "| Maximum scalability | 2 |" in subprocess.check_output(command, text=True)


def test_the_planting_benchmarks_short_form(data):
    crises = read_crises(data / "labelled" / "crisislex_t26.jsonl.gz")
    background = read_posts(data / "streams" / "twitter_sample_2019.jsonl.gz")
    planned = list(zip(crises.values(), starts(len(background), len(crises)), strict=True))
    runs = [measure(crisis, background, start) for crisis, start in planned[1::2]]
    assert sum(run.is_timely for run in runs) >= 0.9 * len(runs)
    assert max(run.others for run in runs) <= 10 * len(background) / 10_000
