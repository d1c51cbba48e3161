import random

import pytest

from rainband.connectors.kafka.merger import PartitionBuffer, PartitionMerger


def take_one_by_one(queues, has_more, length):
    """Merge (time, record) pairs by the earlier of each queue's next two times."""
    records = []
    while len(records) < length and all(
        q or not more for q, more in zip(queues, has_more, strict=True)
    ):
        if not (waiting := [queue for queue in queues if queue]):
            break
        first = min(waiting, key=lambda queue: min(time for time, _ in queue[:2]))
        records.append(first.pop(0)[1])
    return records


@pytest.mark.parametrize("seed", range(60))
def test_partitions_are_merged_as_if_message_by_message(seed):
    rng, merger = random.Random(seed), PartitionMerger()
    merger.buffers = {("topic", n): PartitionBuffer(0) for n in range(rng.randint(1, 4))}
    buffers, jitter = list(merger.buffers.values()), rng.choice([1, 8])
    queues = [[] for _ in buffers]
    for _ in range(80):
        number = rng.randrange(len(buffers))
        buffer = buffers[number]
        offsets = range(buffer.fetched, buffer.fetched + rng.randrange(12))
        times = [n // 2 + rng.randrange(jitter) for n in offsets]
        times = [rng.choice([-1, 2**62]) if rng.random() < 0.1 else time for time in times]
        records = [(number, offset) for offset in offsets]
        buffer.extend(times, offsets, [10] * len(times), records)
        buffer.fetched, buffer.has_more = offsets.stop, rng.random() < 0.6
        queues[number] += zip(times, records, strict=True)

        length, has_more = rng.randint(1, 12), [buffer.has_more for buffer in buffers]
        assert merger.take(length, 1 << 20)[0] == take_one_by_one(queues, has_more, length)
        assert buffer.position == (queues[number][0][1][1] if queues[number] else buffer.fetched)


def test_a_chunk_is_limited_in_bytes_but_has_at_least_one_message():
    merger = PartitionMerger()
    merger.buffers["topic", 0] = buffer = PartitionBuffer(4, has_more=False)
    buffer.extend([1, 2, 3, 4], range(4), [5000, 5000, 50_000, 10], list("abcd"))
    chunks = [merger.take(100, 20_000)[0] for _ in range(4)]
    assert [record for chunk in chunks for record in chunk] == list("abcd")
    assert ["c"] in chunks
    assert buffer.size_bytes == 0
