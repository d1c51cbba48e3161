"""Between checkpoints, a batch reaches only some tasks, and a backlog closes windows less often."""

import random
from operator import itemgetter
from types import SimpleNamespace

import pytest

from rainband import Flow, agg
from rainband.connectors import read_lines, read_values, write_list, write_stdout
from rainband.core.settings import RuntimeSettings
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.schedule import make_batch_sizer
from rainband.testing import FlowDriver

RARE_CHECKPOINTS = {"rainband.batch.size": 10, "rainband.checkpoint.secs": 60}
SINKS = ("sliding", "sessions", "of_records", "of_windows")


def disordered(count):
    draw = random.Random(1).randrange
    return [{"key": draw(12), "at": 100 + n - draw(7) - 20 * (n % 41 == 40)} for n in range(count)]


def windows_of(records, tasks, crash_at=None):
    flow = Flow("test")
    timed = flow.read(read_values(records), time="at", lateness=4)
    sliding = timed.key_by("key").sliding(20, 5).agg(n=agg.count())
    results = (
        sliding,
        timed.key_by("key").sessions(9).agg(n=agg.count()),
        timed.key_by(itemgetter("key")).sliding(20, 5).count(),
        sliding.key_by().tumbling(30).agg(top=agg.max("n")),
    )
    for name, stream in zip(SINKS, results, strict=True):
        stream.write(write_list([]), name=name)
    driver = FlowDriver(flow, tasks=tasks, config=RARE_CHECKPOINTS)
    if crash_at:
        for _ in range(crash_at):
            driver.step()
        driver.crash()
    driver.run()
    late = sorted((each["step"], each["record"]["at"]) for each in driver.dead_letters)
    return [*map(driver.rows, SINKS), late]


@pytest.mark.parametrize(("tasks", "crash_at"), [(3, None), (6, 12)])
def test_the_rows_and_their_order_are_those_of_one_task(tasks, crash_at):
    records = disordered(250)
    expected = windows_of(records, 1)
    assert all(expected)
    assert windows_of(records, tasks, crash_at) == expected


def test_windows_do_not_wait_once_the_backlog_is_read():
    flow = Flow("test")
    timed = flow.read(read_lines("-"), time=int, lateness=0)
    timed.key_by(len).tumbling(10).count().write(write_stdout())
    driver = FlowDriver(flow, feed={"read": []}, tasks=6, config=RARE_CHECKPOINTS)
    for end in range(120, 200, 20):
        driver.feed("read", map(str, range(end - 20, end)))
        driver.advance(1)
        assert driver.rows("show")[-1].end.timestamp() == end - 10


@pytest.mark.parametrize(("tasks", "grows"), [(2, False), (128, True)])
def test_batches_do_not_shrink_for_the_time_that_messages_take(tasks, grows):
    flow = Flow("test")
    flow.read(read_values("ab")).key_by(len).count().write(write_list([]))
    plan = FlowPlan(flow.graph({}), tasks)
    sizer = make_batch_sizer(SimpleNamespace(plan=plan, settings=RuntimeSettings()))
    sizer.record_latency(before := sizer.records, secs=3, share=1)
    assert sizer.records > before if grows else sizer.records < before


def test_a_source_starts_with_small_batches_however_quick_the_one_before_it_was():
    flow, seen = Flow("test"), []
    flow.read(read_values(range(5000))).write(write_list([]), name="quick")
    flow.read(read_values(range(5000))).map(lambda n: seen.append(n) or n).write(write_list([]))
    driver = FlowDriver(flow)
    while not seen:
        driver.step()
    assert len(seen) < 100
