"""Random flows of column steps, against plain loops that share no code with the engine."""

import statistics
from collections import defaultdict
from datetime import timedelta
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rainband import Flow, agg
from rainband.connectors import read_values, write_list
from rainband.flow.columns import state, windows
from rainband.flow.operators import split_watermarks
from rainband.flow.runtime import balancer, operator_logs
from rainband.testing import FlowDriver
from tests.flow.support import EPOCH

AGGREGATES = {
    "rows": (agg.count(), None),
    "count": (agg.count("n"), len),
    "sum": (agg.sum("n"), lambda ns: sum(ns) if ns else None),
    "min": (agg.min("n"), lambda ns: min(ns, default=None)),
    "max": (agg.max(pl.col("n") * 2), lambda ns: max(ns) * 2 if ns else None),
    "mean": (agg.mean("n"), lambda ns: statistics.mean(ns) if ns else None),
    "std": (agg.std("n"), lambda ns: statistics.stdev(ns) if len(ns) > 1 else None),
    "first": (agg.first("n"), lambda ns: ns[0] if ns else None),
    "last": (agg.last("n"), lambda ns: ns[-1] if ns else None),
    "distinct": (agg.count_distinct("n"), lambda ns: len(set(ns))),
    "approx": (agg.approx_count_distinct("n"), lambda ns: len(set(ns))),
    "median": (agg.quantile("n", 0.5), lambda ns: statistics.median_low(ns) if ns else None),
}


def drop_sevens(rows):
    return [row for row in rows if row["id"] % 7]


def split_and_merge(stream):
    even, odd = stream.branch(pl.col("id") % 2 == 0)
    return even.key_by("id").distinct().merge(odd)


STEPS = {
    "filter": (lambda s: s.filter(pl.col("id") % 7 != 0), drop_sevens),
    "filter by function": (lambda s: s.filter(lambda row: row["id"] % 7), drop_sevens),
    "with_columns": (
        lambda s: s.with_columns(n=pl.col("n") + pl.col("id") % 3),
        lambda rows: [r | {"n": None if r["n"] is None else r["n"] + r["id"] % 3} for r in rows],
    ),
    "select": (lambda s: s.select(pl.all()), list),
    "map": (lambda s: s.map(dict), list),
    "branch and merge": (split_and_merge, list),
}


@st.composite
def records(draw, keys=("a", "b", "c", None)):
    """Their times mostly grow, and are close enough to one another that none is an outlier."""
    fields = st.tuples(st.sampled_from(keys), st.none() | st.integers(-5, 9), st.integers(-12, 6))
    drawn = draw(st.lists(fields, min_size=8, max_size=40))
    return [
        {"id": id, "key": key, "n": n, "at": 100 + 2 * id + skew}
        for id, (key, n, skew) in enumerate(drawn)
    ]


runs = st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 8, 1000]), st.integers(0, 12))
latenesses = st.sampled_from([None, 0, 5, 30])


@pytest.fixture(autouse=True, scope="module")
def _small_limits():
    """So that a few rows are indexed, compacted, sliced and observed in bulk, as millions are."""
    with (
        patch.multiple(state, _SMALL_BYTES=60, _ENTRY_BYTES=100, _PART_BYTES=150),
        patch.multiple(state, _MIN_ROWS_PER_PROBE=0, _MIN_INDEXED_ROWS=2),
        patch.multiple(operator_logs, _MIN_LOG_BYTES=3000),
        patch.multiple(balancer, _LEARNING_RECORDS=2),
        patch.multiple(windows, _MAX_EXPANDED_ROWS=12),
        patch.multiple(split_watermarks, _MIN_BULK_TIMES=2),
    ):
        yield


def result_of(flow, feed, run):
    tasks, batch_size, crash_after = run
    driver = FlowDriver(flow, feed=feed, tasks=tasks, config={"rainband.batch.size": batch_size})
    for _ in range(crash_after):
        driver.step()
    driver.crash()
    driver.run()
    return driver


def with_watermarks(rows, lateness):
    """The first time is believed only when a different one has come."""
    times = set()
    for row in rows:
        yield row, max(times) - lateness if len(times) > 1 and lateness is not None else -1000
        times.add(row["at"])


def table(rows, lateness):
    return [((), key, group) for key, group in by_key(rows)], []


def sliding(size, every):
    def loop(rows, lateness):
        found, late = defaultdict(list), []
        for row, watermark in with_watermarks(rows, lateness):
            starts = range(row["at"] // every * every, max(row["at"], watermark) - size, -every)
            late += [] if starts else [row["id"]]
            for start in starts:
                found[start].append(row)
        return [
            ((start, start + size), key, group)
            for start in sorted(found)
            for key, group in by_key(found[start])
        ], late

    return lambda keyed: keyed.sliding(size, every), loop


def sessions(rows, lateness):
    late = [row["id"] for row, mark in with_watermarks(rows, lateness) if row["at"] < mark]
    found = []
    for key, group in by_key(row for row in rows if row["id"] not in late):
        end = 0
        for row in sorted(group, key=lambda row: row["at"]):
            members = found.pop()[2] if row["at"] < end else []
            members.append(row)
            found.append(((members[0]["at"], end := row["at"] + 6), key, members))
    return sorted(found, key=lambda session: (session[0][1], session[1] or "")), late


def by_key(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["key"]].append(row)
    return sorted(groups.items(), key=lambda group: group[0] or "")


GROUPINGS = {
    "table": (lambda keyed: keyed, table),
    "tumbling": sliding(10, 10),
    "sliding": sliding(12, 4),
    "uneven": sliding(7, 3),
    "sessions": (lambda keyed: keyed.sessions(6), sessions),
}


@settings(max_examples=50)
@given(
    rows=records(),
    steps=st.lists(st.sampled_from(sorted(STEPS)), max_size=3),
    grouping=st.sampled_from(sorted(GROUPINGS)),
    names=st.lists(st.sampled_from(sorted(AGGREGATES)), min_size=1, max_size=4, unique=True),
    lateness=latenesses,
    run=runs,
)
def test_aggregates_agree_with_a_loop(rows, steps, grouping, names, lateness, run):
    flow, expected = Flow("test"), rows
    stream = flow.read(read_values([]), time="at", lateness=lateness)
    for add_step, loop in map(STEPS.get, steps):
        stream, expected = add_step(stream), loop(expected)
    add_grouping, loop = GROUPINGS[grouping]
    totals = add_grouping(stream.key_by("key")).agg(**{name: AGGREGATES[name][0] for name in names})
    totals.write(write_list([]))
    driver = result_of(flow, {"read": rows}, run)

    groups, late = loop(expected, lateness)
    assert [dead_letter["record"]["id"] for dead_letter in driver.dead_letters] == late
    assert len(driver.rows("write")) == len(groups)
    for row, (bounds, key, members) in zip(driver.rows("write"), groups, strict=True):
        assert row.pop("key") == key
        for name, secs in zip(("start", "end"), bounds, strict=False):
            assert row.pop(name) == EPOCH + timedelta(seconds=secs)
        in_time_order = sorted(members, key=lambda row: (row["at"], row["id"]))
        numbers = [row["n"] for row in in_time_order if row["n"] is not None]
        assert list(row) == names
        for name in names:
            value = len(members) if name == "rows" else AGGREGATES[name][1](numbers)
            error = 0.0101 if name == "median" else 1e-9
            assert row[name] == (None if value is None else pytest.approx(value, rel=error))


def looped_join(arrivals, within, lateness, from_one_source):
    """Return the pairs of ids, the left rows without a match, and the late rows."""
    held, seen, pairs, late = ([], []), set(), [], []
    for side, row in arrivals:
        # Of two sources, the right one holds the watermark until the left one has been read.
        source = "last" if from_one_source or side else "first"
        times = [time for own, time in seen if own == source == "last" and len(seen) > 1]
        seen.add((source, row["at"]))
        if within and times and row["at"] < max(times) - lateness:
            late.append(row["id"])
            continue
        for other in held[1 - side]:
            is_near = not within or abs(row["at"] - other["at"]) <= within
            if row["key"] is not None and row["key"] == other["key"] and is_near:
                pairs.append((other["id"], row["id"]) if side else (row["id"], other["id"]))
        held[side].append(row)
    matched = {left for left, _ in pairs}
    return pairs, [row["id"] for row in held[0] if row["id"] not in matched], late


@settings(max_examples=35)
@given(
    rows=records(keys=(1, 2, 3, None)),
    from_one_source=st.booleans(),
    how=st.sampled_from(["inner", "left"]),
    within=st.sampled_from([None, 1, 7]),
    lateness=latenesses,
    run=runs,
)
def test_joins_agree_with_a_loop(rows, from_one_source, how, within, lateness, run):
    flow, arrivals = Flow("test"), [(row["id"] % 2, row) for row in rows]
    schema = {"id": int, "key": int, "n": int, "at": int}

    def read(name):
        return flow.read(read_values([], schema=schema), time="at", lateness=lateness, name=name)

    if from_one_source:
        (left, right), feed = read("both").branch(pl.col("id") % 2 == 0), {"both": rows}
    else:
        left, right, feed = read("left"), read("right"), {"left": rows[::2], "right": rows[1::2]}
        arrivals.sort(key=lambda arrival: arrival[0])
    left.join(right, "key", how, within=within).select("id", "id_right").write(write_list([]))
    driver = result_of(flow, feed, run)

    pairs, unmatched, late = looped_join(
        arrivals, within, 1000 if lateness is None else lateness, from_one_source
    )
    got = [tuple(row.values()) for row in driver.rows("write")]
    assert [pair for pair in got if pair[1] is not None] == pairs
    alone = sorted(left for left, right in got if right is None)
    assert alone == (unmatched if how == "left" else [])
    assert sorted(dead_letter["record"]["id"] for dead_letter in driver.dead_letters) == sorted(
        late
    )
