"""Snapshots and previews of the index and the clusterer, as a flow's tasks use them."""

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


def restored_copy(part, settings):
    restored = type(part)(settings)
    restored.restore(plain.copy(part.save()))
    return restored


@pytest.mark.parametrize(("method", "window"), [("index", 900), ("index", 200_000), ("lsh", 900)])
@pytest.mark.parametrize("events", [eventful(9000), demo_posts()], ids=["eventful", "demo"])
def test_restoring_from_snapshots_changes_no_result(method, window, events):
    settings, verdicts, alerts = DetectorSettings(method, window), [], []
    featurizer, index, clusterer = Featurizer(settings), PostIndex(settings), Clusterer(settings)
    for begin in range(0, len(events), 421):
        index, clusterer = restored_copy(index, settings), restored_copy(clusterer, settings)
        searched = index.search(featurizer.featurize(RecordBatch(events[begin:][:421])), 1)
        ((rows, raised),) = clusterer.cluster([searched], 1)
        verdicts, alerts = [*verdicts, *rows], alerts + [each.alert for each in raised]
    uninterrupted = StoryDetector(method, window=window)
    assert verdicts == uninterrupted.process(events)
    assert (alerts, clusterer.repeats) == (uninterrupted.alerts, uninterrupted.repeats)
    ranker = clusterer.events.ranker
    assert ranker.select(ranker.candidates({}), Selection("all"), 50) == uninterrupted.top(50)


@pytest.mark.parametrize("method", ["index", "lsh"])
def test_a_preview_is_the_next_posts_verdict_and_changes_nothing(method):
    previewed, control = StoryDetector(method, window=700), StoryDetector(method, window=700)
    posts, joined = demo_posts()[:2000], 0
    for begin in range(0, len(posts), 50):
        assert previewed.preview("@ana 🔥").novelty == 0
        previewed.preview(posts[begin + 1].text)
        preview, text = previewed.preview(posts[begin].text), posts[begin].text
        batch = [Post(f"asked{begin}", text), *posts[begin + 1 : begin + 50]]
        verdicts = previewed.process(batch)
        assert verdicts == control.process(batch)
        real = verdicts[0]
        assert (preview.novelty, preview.first) == (real.novelty, real.first)
        assert (preview.nearest, preview.story or real.id) == (real.nearest, real.story)
        joined += bool(preview.story)
    assert 0 < joined < 40
