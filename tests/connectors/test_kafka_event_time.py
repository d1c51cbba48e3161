"""What the Kafka source tells a flow about event time, and where it begins."""

from contextlib import closing

import pytest

from rainband.connectors import Reading, read_archive, read_kafka
from tests.connectors.archive.support import archive
from tests.connectors.contract import records_of
from tests.connectors.test_kafka import Topic

pytestmark = pytest.mark.servers


def until(chunks, condition):
    """Return the chunks up to the first that meets the condition."""
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        assert len(taken) < 200, "It never happened."
        if condition(chunk):
            return taken
    pytest.fail("The source ended.")


def is_at_end(chunk):
    return set(chunk.splits.values()) == {0}


def with_splits(source, chunks):
    """Return each record with the name of its split."""
    pairs = []
    for chunk in chunks:
        names, numbers, records = list(chunk.splits), chunk.split_numbers, records_of(source, chunk)
        numbers = [numbers] * len(records) if isinstance(numbers, int) else numbers
        pairs += zip(records, (names[number] for number in numbers), strict=True)
    return pairs


def send_to(topic, partitions):
    """Send each partition its own number and a tombstone. Return what `with_splits` should."""
    topic.send({"value": value, "partition": n} for n in partitions for value in (b"%d" % n, None))
    return [(n, f"{topic.name}/{n}") for n in partitions]


@pytest.mark.parametrize("is_tapped", [False, True])
def test_each_partition_is_a_split_with_its_lag(is_tapped):
    topic = Topic(partitions=4)
    expected, source = send_to(topic, [1, 3, 3, 2, 1, 1, 1, 1, 1, 1, 1]), topic.source()
    with closing(source.read(Reading(length=4, is_tapped=is_tapped, tracks_splits=True))) as chunks:
        taken = until(chunks, is_at_end)
    assert with_splits(source, taken) == expected
    assert set(taken[0].splits.values()) <= {None}
    first = next(chunk for chunk in taken if chunk.records)
    assert first.splits[f"{topic.name}/0"] == 0
    assert first.splits[f"{topic.name}/1"] >= 14
    assert list(taken[-1].splits) == [f"{topic.name}/{n}" for n in range(4)]


def test_a_bounded_read_leaves_out_the_partitions_that_it_has_finished():
    topic = Topic(partitions=3, follow=False)
    expected, source = send_to(topic, [1, 2, 1, 2, 2, 2, 2]), topic.source()
    chunks = list(source.read(Reading(length=2, tracks_splits=True)))
    assert with_splits(source, chunks) == expected
    assert not any(f"{topic.name}/0" in chunk.splits for chunk in chunks)
    assert list([chunk for chunk in chunks if chunk.records][-1].splits) == [f"{topic.name}/2"]


def test_history_has_the_live_splits_and_is_never_at_its_end(tmp_path):
    topic = Topic(partitions=3)
    expected = send_to(topic, [1, 0, 1])
    archive(read_kafka(topic.brokers, topic.name, follow=False), tmp_path)
    expected += send_to(topic, [2, 0])
    source = read_archive(tmp_path, then=topic.source())
    with closing(source.read(Reading(length=4, tracks_splits=True, is_table=True))) as chunks:
        taken = until(chunks, is_at_end)
    assert with_splits(source, taken) == expected
    for chunk in (chunk for chunk in taken if chunk.is_history):
        assert chunk.splits == {f"{topic.name}/{n}": None for n in range(3)}
        assert chunk.complete_at == 0
    alone = read_archive(tmp_path)
    pairs = with_splits(alone, alone.read(Reading(length=4, tracks_splits=True)))
    assert [name for _, name in pairs] == [f"{topic.name}/{n}" for n in (1, 1, 0, 0, 1, 1)]
