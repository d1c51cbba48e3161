"""The method `semantic` with its default model, which these tests download."""

import gzip
import json
import subprocess
import sys

import pytest

from rainband.apps.stories import Post, StoryDetector
from rainband.apps.stories.demo import demo_posts

pytestmark = pytest.mark.real_data


def test_it_links_a_paraphrase_and_not_unrelated_posts_in_a_language_it_lacks():
    texts = [
        "Physicians demand higher salaries",
        "Doctors want better wages",
        "Сильное землетрясение у побережья",
        "Я люблю пить кофе утром",
    ]
    posts = [Post(str(n), text) for n, text in enumerate(texts)]
    verdicts = StoryDetector("semantic").process(posts)
    assert [verdict.nearest for verdict in verdicts] == [None, "0", None, None]
    assert [verdict.first for verdict in verdicts] == [True, False, True, True]


def test_calls_and_threads_change_no_row():
    posts, singly = demo_posts()[350:500], StoryDetector("semantic", threads=1)
    together = StoryDetector("semantic", threads=3).process(posts)
    assert together == [verdict for post in posts for verdict in singly.process([post])]


def test_it_beats_words_alone_on_headlines(rainband, data, tmp_path):
    headlines = gzip.decompress((data / "labelled" / "googlenews_untimed.jsonl.gz").read_bytes())
    (tmp_path / "some.jsonl").write_bytes(b"".join(headlines.splitlines(keepends=True)[:2000]))
    words, meanings = (
        json.loads(rainband("evaluate", "some.jsonl", "--json", "--method", method).stdout)
        for method in ("index", "semantic")
    )
    assert meanings["c_min"] < words["c_min"]
    assert meanings["f1"] > words["f1"]
    assert meanings["cost"] < 1


def test_the_benchmarks_short_form(data):
    posts = data / "streams" / "stocknet_tweets.jsonl.gz"
    command = [sys.executable, "-m", "benchmarks.semantic", posts, "--window=5000", "--timed=100"]
    assert "| 5,000 |" in subprocess.check_output(command, text=True)
