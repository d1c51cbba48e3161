"""Calendar windows, against plain loops over local dates."""

import json
import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from operator import itemgetter
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from rainband import Flow, TopologyError, UsageError, agg
from rainband.connectors import read_live, read_values, write_list
from rainband.testing import FlowDriver
from tests.flow.support import driven, result_of

BERLIN = "Europe/Berlin"
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
CLOCK_CHANGES = [
    (BERLIN, "2024-03-31"),  # 23 hours.
    ("America/New_York", "2024-11-03"),  # 25 hours.
    ("America/Sao_Paulo", "2018-11-04"),  # No midnight.
    ("America/Sao_Paulo", "2018-02-18"),  # The hour before midnight comes twice.
    ("America/Havana", "2020-11-01"),  # Midnight comes twice.
    ("America/Toronto", "1919-03-31"),  # From 23:30 to 00:30.
    ("Pacific/Apia", "2011-12-30"),  # No such day.
    ("Australia/Lord_Howe", "2023-10-01"),  # By half an hour.
    ("Asia/Kathmandu", "1986-01-01"),
    (BERLIN, "2200-03-30"),
]
SHAPES = [("1d", "1d"), ("3d", "1d"), ("1w", "1w"), ("5d", "2d"), ("3mo", "3mo"), ("2mo", "1mo")]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def records_at(*times):
    return [{"key": "k", "time": utc(time), "id": number} for number, time in enumerate(times)]


def local_windows(day, size, every):
    """Yield the first date of each window that has this date, and the first date after it."""
    if size.endswith("mo"):
        length, step, month = int(size[:-2]), int(every[:-2]), day.year * 12 + day.month - 1
        for start in range(month - length + 1, month + 1):
            if start % step == 0:
                yield tuple(date(n // 12, n % 12 + 1, 1) for n in (start, start + length))
        return
    length, step = (int(text[:-1]) * {"d": 1, "w": 7}[text[-1]] for text in (size, every))
    for start in (day - back * DAY for back in range(length)):
        if start.weekday() == 0 if step == 7 else (start - date(1970, 1, 1)).days % step == 0:
            yield start, start + length * DAY


def first_instant(day, zone):
    instant = utc(day.isoformat()) - 15 * HOUR
    while instant.astimezone(ZoneInfo(zone)).date() < day:
        instant += HOUR / 4
    return instant


def by_plain_loop(records, zone, shape, lateness=None):
    """Return the ids in each window, and those of the late records."""
    windows, late, watermark, edges = defaultdict(list), [], utc("1800-01-01"), {}
    for record in records:
        is_late = True
        for dates in local_windows(record["time"].astimezone(ZoneInfo(zone)).date(), *shape):
            if dates not in edges:
                edges[dates] = [first_instant(day, zone) for day in dates]
            if edges[dates][1] > watermark:
                windows[record["key"], *edges[dates]].append(record["id"])
                is_late = False
        if is_late:
            late.append(record["id"])
        if lateness is not None:
            watermark = max(watermark, record["time"] - lateness)
    return windows, late


def driver_of(records, zone, shape, *, lateness=None, live=False, batch_size=100):
    flow = Flow("test")
    stream = flow.read((read_live if live else read_values)([]), name="in")
    windows = stream.key_by("key").sliding(*shape, zone=zone, time="time", lateness=lateness)
    aggregates = {
        "merged": windows.sum(itemgetter("id")),
        "ordered": windows.aggregate(list, lambda ids, record: [*ids, record["id"]]),
        "columns": windows.agg(total=agg.sum("id"), first=agg.first("id"), last=agg.last("id")),
        "late": windows.late.map(itemgetter("id")),
    }
    for name, rows in aggregates.items():
        rows.write(write_list([]), name=name)
    config = {"rainband.batch.size": batch_size}
    return FlowDriver(flow, feed={"in": records}, tasks=2, config=config, start=utc("2210-01-01"))


def in_utc(rows):
    return sorted(
        (key, start.astimezone(UTC), end.astimezone(UTC), *rest) for key, start, end, *rest in rows
    )


def check(driver, records, zone, shape, lateness=None):
    driver.run()
    windows, late = by_plain_loop(records, zone, shape, lateness)
    expected = sorted(windows.items())
    columns = [tuple(row.values()) for row in driver.rows("columns")]
    assert in_utc(driver.rows("ordered")) == [(*window, ids) for window, ids in expected]
    assert in_utc(driver.rows("merged")) == [(*window, sum(ids)) for window, ids in expected]
    assert in_utc(columns) == [
        (*window, sum(ids), by_time[0], by_time[-1])
        for window, ids in expected
        for by_time in [sorted(ids, key=lambda number: records[number]["time"])]
    ]
    edges = [edge for row in columns + driver.rows("merged") for edge in row[1:3]]
    assert {str(edge.tzinfo) for edge in edges} == {zone or "UTC"}
    assert (driver.rows("late"), driver.dead_letters) == (late, [])


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
@pytest.mark.parametrize("shape", [("1d", "1d"), ("2mo", "1mo")])
def test_windows_begin_at_the_first_instant_of_a_local_date(zone, day, shape):
    edges = [first_instant(date.fromisoformat(day) + n * DAY, zone) for n in range(-1, 3)]
    offsets = [-HOUR, -timedelta(microseconds=1), timedelta(), HOUR / 4, HOUR]
    records = records_at(*((edge + offset).isoformat() for edge in edges for offset in offsets))
    check(driver_of(records, zone, shape), records, zone, shape)


@pytest.mark.parametrize("seed", range(12))
def test_disordered_records_and_a_crash(seed):
    rng, shape = random.Random(seed), SHAPES[seed % len(SHAPES)]
    zone, day = CLOCK_CHANGES[seed % len(CLOCK_CHANGES)]
    pace = 4 * DAY if "mo" in shape[0] else 6 * HOUR
    start = utc(day) - 25 * pace
    times = [start + (n - (rng.choice([0, 0, 1, 6, 40]) if n > 3 else 0)) * pace for n in range(50)]
    records = [{"key": rng.choice("ab"), "time": time, "id": n} for n, time in enumerate(times)]
    options = {"lateness": 3 * HOUR, "live": seed % 2, "batch_size": rng.choice([7, 20])}
    driver = driver_of(records, zone, shape, **options)
    for _ in range(rng.randrange(6)):
        driver.step()
    driver.crash()
    check(driver, records, zone, shape, 3 * HOUR)


def test_a_stray_time_far_away_has_its_own_window():
    records = records_at("2024-05-01 12:00", "2200-07-01 22:30", "1931-01-01", "2024-05-02 12:00")
    check(driver_of(records, BERLIN, ("7d", "1d")), records, BERLIN, ("7d", "1d"))


@pytest.mark.parametrize("size", ["1d", "1mo"])
def test_the_first_and_last_datetimes_stop_nothing(size):
    driver = driver_of(records_at("0001-01-01", "9999-12-31 23:59"), BERLIN, (size, size))
    driver.run()
    assert [row.value for row in driver.rows("ordered")] == [[0], [1]]
    assert [row["total"] for row in driver.rows("columns")] == [0, 1]


def test_a_day_goes_on_when_the_clocks_go_back_over_its_midnight():
    # At 02:31 UTC, 00:01 on the 7th became 23:01 on the 6th.
    records = records_at("2010-11-07 02:29", "2010-11-07 02:30", "2010-11-07 03:00")
    driver = driver_of(records, "America/St_Johns", ("1d", "1d"))
    driver.run()
    assert [(row.start.day, row.value) for row in driver.rows("ordered")] == [(6, [0]), (7, [1, 2])]


def days(stream, zone=BERLIN, size="1d", **options):
    return stream.key_by("key").tumbling(size, zone=zone, **{"time": "time"} | options)


def test_months_need_no_zone_and_twelve_are_a_year():
    records = records_at("1969-12-31 23:59", "2024-02-29")
    rows = result_of(lambda stream: days(stream, None, "12mo").count(), records)
    assert [(row.start.isoformat(), row.end.isoformat()) for row in rows] == [
        ("1969-01-01T00:00:00+00:00", "1970-01-01T00:00:00+00:00"),
        ("2024-01-01T00:00:00+00:00", "2025-01-01T00:00:00+00:00"),
    ]


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        (ZoneInfo("Asia/Kolkata"), "2024-05-02T00:00:00+05:30"),
        (timezone(-3 * HOUR), "2024-05-01T00:00:00-03:00"),
        (UTC, "2024-05-02T00:00:00+00:00"),
    ],
)
def test_a_zone_may_be_a_tzinfo(zone, start):
    (row,) = result_of(lambda s: days(s, zone).agg(n=agg.count()), records_at("2024-05-02 01:00"))
    assert row["start"].isoformat() == start


def test_later_column_steps_see_local_times():
    def build(stream):
        windows = days(stream).agg(n=agg.count())
        return windows.select(day=pl.col("start").dt.date(), length=pl.col("end") - pl.col("start"))

    rows = result_of(build, records_at("2024-03-30 23:30"))
    assert rows == [{"day": date(2024, 3, 31), "length": 23 * HOUR}]


AGGREGATES = [lambda windows: windows.count(), lambda windows: windows.agg(n=agg.count())]


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_by_processing_time_a_day_closes_at_local_midnight(aggregate):
    flow = Flow("test")
    windows = days(flow.read(read_live([]), name="in"), time=None)
    aggregate(windows).write(write_list([]), name="out")
    driver = FlowDriver(flow, feed={"in": [{"key": "k"}]}, start=utc("2024-03-31 21:59:55"))
    driver.advance(4)
    assert driver.rows("out") == []
    driver.advance(2)
    assert len(driver.rows("out")) == 1


def test_a_late_record_is_a_dead_letter_with_its_real_time():
    records = records_at("2024-05-01 20:00", "2024-05-01 21:00", "2024-05-01 22:00", "2024-05-01")
    driver = driven(lambda stream: days(stream, lateness=0).count(), records)
    driver.run()
    (letter,) = driver.dead_letters
    assert "2024-05-01 00:00:00+00:00, and the watermark is at 2024-05-01 22:00" in letter["error"]


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_calls_and_panels_show_open_windows_in_their_zone(aggregate):
    flow = Flow("test")
    counts = aggregate(days(flow.read(read_live([]), name="in")))
    counts.expose("days")
    counts.show_table("Days", name="table")
    counts.show_line("Days", name="line")
    driver = FlowDriver(flow, feed={"in": records_at("2024-03-31 12:00")}, tasks=2)
    driver.settle()
    for shown in driver.call("days", "k"), json.dumps(driver.panel("table")):
        assert "2024-03-31T00:00:00+01:00" in shown
        assert "2024-04-01T00:00:00+02:00" in shown
    ((time, count),) = driver.panel("line")["series"][0]["points"]
    assert (datetime.fromisoformat(time), count) == (utc("2024-03-30 23:00"), 1)


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize(("before", "now"), [(BERLIN, "Asia/Tokyo"), (None, BERLIN)])
def test_a_changed_zone_is_refused(tmp_path, aggregate, before, now):
    def run(zone):
        flow = Flow("test")
        aggregate(days(flow.read(read_values(records_at("2024-05-01"))), zone)).write(
            write_list([])
        )
        flow.run(state=tmp_path / "state.db")

    run(before)
    with pytest.raises(UsageError, match=f"made with zone = {before} .* now {now}"):
        run(now)


@pytest.mark.parametrize(
    ("size", "every", "zone", "message"),
    [
        ("1h", "1h", BERLIN, "whole days, weeks or months, not '1h'.* leave out zone="),
        ("1d", "6h", BERLIN, "not '6h'"),
        ("1d", "1d", "Berlin", "'Berlin' is unknown: give an IANA name"),
        ("1mo", "1mo", "", "'' is unknown"),
        ("1d", "1d", timezone(5.5 * HOUR), "give an IANA name"),
        ("1mo", "1d", None, "cannot slide by '1d'.* both in months"),
        ("60d", "1mo", BERLIN, "cannot slide by '1mo'"),
        ("0mo", "0mo", None, "give 1 to 1,200 months"),
        ("1mo", "3mo", None, "size must be 1 to"),
    ],
)
def test_mistakes_name_their_remedy(size, every, zone, message):
    with pytest.raises(TopologyError, match=message):
        Flow("test").read(read_values([])).key_by("key").sliding(size, every, zone=zone)


@pytest.mark.parametrize(
    "first_window",
    [
        lambda keyed: keyed.tumbling("1m").count(),
        lambda keyed: keyed.tumbling("1m").count().top(1),
        lambda keyed: keyed.tumbling("1m").agg(n=agg.count()),
        lambda keyed: keyed.sessions("30s").count(),
        lambda keyed: keyed.sessions("30s").agg(n=agg.count()),
        lambda keyed: keyed.tumbling("1d", zone=BERLIN).count(),
        lambda keyed: keyed.tumbling("1d", zone=BERLIN).agg(n=agg.count()),
    ],
)
def test_the_time_of_a_windows_row_is_its_last_microsecond(first_window):
    flow = Flow("test")
    records = records_at("2024-05-01 21:59:30", "2024-05-01 22:00:01")
    rows = first_window(flow.read(read_values(records), time="time").key_by("key"))
    rows.key_by(bool).tumbling("1d", zone=BERLIN).count().write(write_list([]), name="out")
    driver = FlowDriver(flow, tasks=2)
    driver.run()
    assert [(row.start.day, row.value) for row in driver.rows("out")] == [(1, 1), (2, 1)]
