"""A batch gives the same events, whether it was made of objects, columns or bytes."""

import math
import pickle
import random
from contextlib import closing
from datetime import UTC, datetime

import pytest

from rainband.connectors.posts import Deletion, Post
from rainband.connectors.posts.post import RecordBatch, rebatch
from rainband.connectors.posts.sorter import EventSorter

NOON = datetime(2030, 4, 3, 12, tzinfo=UTC)
EVENTS = [
    Post("1", "rain", NOON, "ana", "feed", "https://example.org/1", "en", "0", "storm"),
    Deletion("", NOON, "ben"),
    Post("2", "東京"),
]


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("content", [EVENTS, RecordBatch(EVENTS).columns])
def test_every_form_gives_the_same_events(content, is_pickled):
    batch = pickle.loads(pickle.dumps(RecordBatch(content))) if is_pickled else RecordBatch(content)
    assert list(map(batch.event, range(len(batch)))) == batch.events == EVENTS
    assert batch.take([2, 1]).events == EVENTS[:0:-1]
    joined = RecordBatch.concat([batch[1:], batch[:1]])
    assert joined.events == [*EVENTS[1:], EVENTS[0]]
    assert list(map(math.isnan, joined.seconds)) == [False, True, False]


def test_long_texts_end_a_batch_early_however_they_arrive():
    text = "x" * 1_000_000
    posts = [Post(str(number), text) for number in range(40)]
    for step in (1, 7, 40):
        batches = list(rebatch(RecordBatch(posts[at : at + step]) for at in range(0, 40, step)))
        assert list(map(len, batches)) == [16, 16, 8]
        assert [post for batch in batches for post in batch.events] == posts


def test_long_texts_are_merged_a_few_at_a_time():
    text, order = "x" * 600_000, random.Random(1).sample(range(24), 24)
    with closing(EventSorter(run_bytes=7_000_000)) as sorter:
        for number in order:
            sorter.add(RecordBatch([Post(str(number), text, NOON.replace(hour=number))]))
        batches = list(sorter.batches())
    assert [int(post.id) for batch in batches for post in batch.events] == sorted(order)
    assert max(map(len, batches)) <= 4
