"""Whatever the interleaving, stalls, batches, tasks and crashes, a flow gives a batch's rows.

SEEDS sets the number of seeds for each query.
"""

import os
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from rainband import Flow, agg
from rainband.connectors import read_live, read_values, write_list
from rainband.testing import FlowDriver

SEEDS = range(int(os.environ.get("SEEDS", "3")))
LATENESS, WITHIN = 20, 60
MIDNIGHT = int(datetime(2024, 3, 5, 5, tzinfo=UTC).timestamp())  # In New York.
NEW_YORK = ZoneInfo("America/New_York")
SCHEMA = {"id": int, "key": int, "at": int}


def time_of(record):
    return record["at"]


def key_of(record):
    return record["key"]


def secs(time):
    return int(time.timestamp())


def pairs(lefts, rights):
    for left in lefts:
        near = [
            r for r in rights if r["key"] == left["key"] and abs(r["at"] - left["at"]) <= WITHIN
        ]
        yield from ((left, right) for right in near or [None])


def column_windows(left, right):
    rare = left.merge(right).filter(pl.col("id") % 3 == 0)
    counts = rare.key_by("key").sliding(60, 30).agg(n=agg.count())
    return counts.map(lambda row: (row["key"], secs(row["start"]), row["n"]))


def row_windows_by_own_time(left, right):
    rare = left.merge(right).map_batch(lambda rows: [row for row in rows if row["id"] % 3 == 0])
    counts = rare.key_by(key_of).sliding(60, 30, time=time_of, lateness=LATENESS).count()
    return counts.map(lambda window: (window.key, secs(window.start), window.value))


def batch_windows(lefts, rights):
    rare = [record for record in lefts + rights if record["id"] % 3 == 0]
    counts = Counter((r["key"], r["at"] // 30 * 30 - back) for r in rare for back in (0, 30))
    return [(*window, count) for window, count in counts.items()]


def column_join_by_day(left, right):
    joined = left.join(right, "key", "left", within=WITHIN)
    minutes = joined.key_by("key").tumbling("1m").agg(n=agg.count(), paid=agg.count("id_right"))
    days = minutes.key_by("key").tumbling("1d", zone=NEW_YORK)
    totals = days.agg(n=agg.sum("n"), paid=agg.sum("paid"))
    return totals.map(lambda row: (row["key"], row["start"].day, row["n"], row["paid"]))


def row_join_by_shifted_time(left, right):
    timing = {"within": WITHIN, "time": time_of, "lateness": LATENESS}
    joined = left.key_by(key_of).left_join(right.key_by(key_of), **timing)
    days = joined.key_by(lambda pair: pair.left["key"]).tumbling(
        "1d", time=lambda pair: pair.left["at"] - 5 * 3600
    )
    totals = days.aggregate(lambda: (0, 0), lambda t, pair: (t[0] + 1, t[1] + bool(pair.right)))
    return totals.map(lambda window: (window.key, window.start.day, *window.value))


def batch_join(lefts, rights):
    days = defaultdict(list)
    for left, right in pairs(lefts, rights):
        days[left["key"], datetime.fromtimestamp(left["at"], NEW_YORK).day].append(bool(right))
    return [(*day, len(paid), sum(paid)) for day, paid in days.items()]


def gaps_by_timers(left, right):
    def on_record(key, record):
        key.state = (key.state or 0) + 1
        key.set_timer(45)

    def on_timer(key, name):
        yield key.key, secs(key.time), key.state
        key.clear()

    return left.merge(right).key_by("key").process(on_record, on_timer)


def batch_gaps(lefts, rights):
    for key in {record["key"] for record in lefts + rights}:
        times, count = sorted(r["at"] for r in lefts + rights if r["key"] == key), 0
        for time, following in zip(times, [*times[1:], None], strict=True):
            count += 1
            if following is None or following > time + 45:
                yield key, time + 45, count
                count = 0


def sorted_and_expiring(left, right):
    firsts = left.merge(right).key_by("key").in_time_order().distinct(expire_after=100)
    return firsts.map(lambda record: (record["key"], record["at"]))


def batch_expiring(lefts, rights):
    firsts = {}
    for record in sorted(lefts + rights, key=time_of):
        if record["at"] >= firsts.get(record["key"], 0) + 100:
            firsts[record["key"]] = record["at"]
            yield record["key"], record["at"]


def asof_windows(left, right):
    counts = right.key_by("key").tumbling(30).agg(n=agg.count()).select("key", "n")
    return left.join_asof(counts, by="key").map(lambda row: (row["id"], row.get("n")))


def batch_asof(lefts, rights):
    counts = Counter((right["key"], right["at"] // 30 * 30 + 30) for right in rights)
    for left in lefts:
        ends = [end for key, end in counts if key == left["key"] and end <= left["at"]]
        yield left["id"], counts[left["key"], max(ends)] if ends else None


QUERIES = [
    (column_windows, batch_windows),
    (row_windows_by_own_time, batch_windows),
    (column_join_by_day, batch_join),
    (row_join_by_shifted_time, batch_join),
    (gaps_by_timers, batch_gaps),
    (sorted_and_expiring, batch_expiring),
    (asof_windows, batch_asof),
]


def partition(rng, ids):
    """Records that are at most `LATENESS` out of order. A partition may have none."""
    length = rng.choice([0, 5, 40, 90])
    times = sorted(rng.randrange(MIDNIGHT - 400, MIDNIGHT + 400) for _ in range(length))
    times.sort(key=lambda time: time + rng.uniform(0, LATENESS))
    return [{"id": next(ids), "key": rng.randrange(6), "at": time} for time in times]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("query", "batch_query"), QUERIES, ids=lambda each: each.__name__)
def test_the_rows_are_those_of_a_batch_query(query, batch_query, seed):
    rng, ids, flow = random.Random(f"{query.__name__} {seed}"), iter(range(10**6)), Flow("test")
    waiting = {
        (source, number): partition(rng, ids)
        for source in ("left", "right")
        for number in range(rng.randint(1, 3))
    }
    left, right = (
        flow.read(read_live([], schema=SCHEMA), time="at", lateness=LATENESS, name=name)
        for name in ("left", "right")
    )
    # History in any order, before the live source. A step's own lateness= would apply to it.
    history = partition(rng, ids)[:: 1 if query.__name__.startswith("row") else -1]
    left = left.merge(flow.read(read_values(history, schema=SCHEMA), time="at"))
    query(left, right).write(write_list([]), name="out")
    lefts, rights = (
        [record for (source, _), own in waiting.items() if source == name for record in own]
        for name in ("left", "right")
    )
    expected = Counter(batch_query(lefts + history, rights))

    feed = {"left": {}, "right": {}}
    for source, number in waiting:
        feed[source][number] = []
    config = {"rainband.batch.size": rng.choice([3, 20, 1000])}
    config |= {"rainband.checkpoint.secs": 5} if rng.random() < 0.3 else {}
    driver = FlowDriver(flow, feed=feed, tasks=rng.randint(1, 3), config=config)
    # A partition that alone is silent for a minute is left out, so only all may stall that long.
    stalls = rng.choice([[10] * 4, [1200]])
    while unfed := [place for place, records in waiting.items() if records]:
        records, count = waiting[place := rng.choice(unfed)], rng.choice([1, 4, 10, 60])
        driver.feed(place[0], records[:count], partition=place[1])
        del records[:count]
        action = rng.choices(["none", "step", "settle", "crash", "stall"], [4, 3, 3, 1, 1])[0]
        if action == "stall" and stalls:
            driver.advance(stalls.pop())
        elif action in ("step", "settle", "crash"):
            getattr(driver, action)()
    driver.advance(6)
    assert Counter(driver.rows("out")) <= expected
    assert driver.dead_letters == []
    # Later records in every partition must be enough to give all the other rows.
    for later in 3 * 86400, 3 * 86400 + 1, 4 * 86400, 4 * 86400 + 1, 4 * 86400 + 2:
        for source, number in waiting:
            driver.feed(source, [{"id": -3, "key": -3, "at": MIDNIGHT + later}], partition=number)
    driver.advance(6)
    assert Counter(row for row in driver.rows("out") if row[0] != -3) == expected
