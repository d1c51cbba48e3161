"""The scribe, the index and the judge, as a flow's tasks use them."""

import pytest

from rainband.apps.stories import Post, StoryDetector
from rainband.apps.stories.clustering.clusterer import Clusterer
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.search.index import PostIndex
from rainband.apps.stories.selection import Selection
from rainband.apps.stories.settings import DetectorSettings
from rainband.apps.stories.text.featurizer import Featurizer
from rainband.connectors.posts.post import RecordBatch
from rainband.state import plain
from tests.apps.stories.streams import eventful


def reborn(part, settings):
    successor = type(part)(settings)
    successor.restore(plain.copy(part.save()))
    return successor


@pytest.mark.parametrize(("method", "window"), [("index", 900), ("index", 200_000), ("lsh", 900)])
@pytest.mark.parametrize("events", [eventful(9000), demo_posts()], ids=["eventful", "demo"])
def test_parts_that_were_saved_go_on_as_if_they_had_not_been(method, window, events):
    settings, verdicts, alerts = DetectorSettings(method, window), [], []
    featurizer, index, clusterer = Featurizer(settings), PostIndex(settings), Clusterer(settings)
    for begin in range(0, len(events), 421):
        index, clusterer = reborn(index, settings), reborn(clusterer, settings)
        searched = index.search(featurizer.featurize(RecordBatch(events[begin:][:421])), 1)
        ((rows, raised),) = clusterer.cluster([searched], 1)
        verdicts, alerts = [*verdicts, *rows], alerts + [each.alert for each in raised]
    unbroken = StoryDetector(method, window=window)
    assert verdicts == unbroken.process(events)
    assert (alerts, clusterer.repeats) == (unbroken.alerts, unbroken.repeats)
    ranker = clusterer.events.ranker
    assert ranker.select(ranker.candidates({}), Selection("all"), 50) == unbroken.top(50)


@pytest.mark.parametrize("method", ["index", "lsh"])
def test_a_preview_is_the_next_posts_verdict_and_changes_nothing(method):
    asked, unasked = StoryDetector(method, window=700), StoryDetector(method, window=700)
    posts, joined = demo_posts()[:2000], 0
    for begin in range(0, len(posts), 50):
        assert asked.preview("@ana 🔥").novelty == 0
        asked.preview(posts[begin + 1].text)
        preview, text = asked.preview(posts[begin].text), posts[begin].text
        some = [Post(f"asked{begin}", text), *posts[begin + 1 : begin + 50]]
        verdicts = asked.process(some)
        assert verdicts == unasked.process(some)
        real = verdicts[0]
        assert (preview.novelty, preview.first) == (real.novelty, real.first)
        assert (preview.nearest, preview.story or real.id) == (real.nearest, real.story)
        joined += bool(preview.story)
    assert 0 < joined < 40
