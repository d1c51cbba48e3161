"""What `Job.monitor` shows, and a flow that is called as often as a dashboard calls it."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from rainband import Bolt, ComponentError, Flow, Job, Spout
from rainband.connectors import Chunk, Source, read_lines, read_values, write_list
from rainband.core.runtime.metrics import MAX_CAUSES_PER_STEP
from rainband.testing import FlowDriver
from tests.engines.support import overview_when, running, wait_until
from tests.engines.topologies.watched import BAD_EVERY, KEYS, Chain, sums, sums_config
from tests.parts import Sink, chain

pytestmark = pytest.mark.usefixtures("fast_status_polls")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_name(overview):
    return {each.name: each for each in overview.components}


def final_overview(topology):
    job = Job(topology)
    job.run()
    return job.monitor().overview()


def test_a_source_latency_includes_the_time_in_its_bolts():
    class Slow(Bolt):
        def process(self, tup):
            time.sleep(0.005)

    monitor = (job := Job(chain(10**9, Slow))).monitor()
    with running(job):
        overview = overview_when(monitor, lambda overview: overview.components[0].latency_secs)
    assert overview.components[0].latency_secs >= 0.005


@pytest.mark.parametrize("workers", [1, 2])
def test_the_slow_bolt_is_the_bottleneck_and_its_senders_are_not(workers):
    monitor = (job := Job(Chain, workers=workers)).monitor()
    before = monitor.overview()
    assert (before.status, before.workers, before.bottleneck) == ("starting", workers, None)
    assert [each.inputs for each in before.components] == [[], ["counting"], ["quick"]]
    with running(job) as report:
        overview = overview_when(
            monitor, lambda overview: overview.dead_letters and overview.bottleneck == "slow"
        )
        counting, quick, slow = overview.components
        assert slow.tasks[0].busy > quick.tasks[0].busy
        assert slow.tasks[0].busy > counting.tasks[0].busy
        assert min(counting.emitted_rate, slow.received_rate, slow.latency_secs) > 0
        assert counting.latency_secs >= 0.002
        assert [(each.component, each.record) for each in overview.dead_letters] == [
            ("slow", {"n": 3})
        ]
        assert "three" in overview.errors[-1].message
        assert list(overview.metrics["quick"][0]) == ["pid"]
        assert not overview.can_rescale
    after = monitor.overview()
    assert (after.status, after.bottleneck) == ("ended", None)
    assert by_name(after)["slow"].received == report.result().counts["slow"].received
    assert after.uptime_secs == monitor.overview().uptime_secs > 0


def test_a_spout_that_emits_nothing_is_not_busy():
    class Waiting(Spout):
        outputs = ["n"]
        polls = 0

        def __init__(self, _): ...

        def next_tuple(self):
            time.sleep(0.01)
            self.polls += 1
            self.report_metric("polls", self.polls)

    monitor = (job := Job(chain(0, Sink, spout=Waiting))).monitor()
    with running(job):
        overview_when(monitor, lambda overview: overview.metrics["numbers"][0].get("polls", 0) > 10)
        monitor.pause()
        overview_when(monitor, lambda overview: overview.components[0].tasks[0].busy == 0)


def test_a_dead_worker_and_the_rollback_are_errors_and_the_counts_stay(tmp_path):
    monitor = (job := Job(sums, config=sums_config(tmp_path), workers=2)).monitor()
    with running(job):
        before = overview_when(monitor, lambda overview: overview.components[0].acked)
        coordinator = before.metrics["numbers"][0]["numbers"]["pid"]
        (other,) = (each for each in multiprocessing.active_children() if each.pid != coordinator)
        other.kill()
        after = overview_when(monitor, lambda overview: len(overview.errors) >= 2)
        assert "Worker 2 got signal 9" in after.errors[0].message
        assert after.errors[1].component == "numbers"
        assert "returns to its last checkpoint" in after.errors[1].message
        assert by_name(after)["check"].received >= by_name(before)["check"].received


def test_the_error_that_ended_a_job_is_shown():
    class Fatal(Bolt):
        exit_on_exception = True

        def process(self, tup):
            raise ValueError("no good")

    job = Job(chain(1, Fatal))
    with pytest.raises(ComponentError):
        job.run()
    overview = job.monitor().overview()
    assert overview.status == "failed"
    assert "no good" in overview.failure == overview.errors[-1].message


def test_a_flow_is_shown_by_its_steps_and_counted_in_records(tmp_path):
    monitor = (job := Job(sums, config=sums_config(tmp_path))).monitor()
    assert [panel.name for panel in monitor.panels] == ["count"]
    with running(job) as report:
        overview_when(monitor, lambda overview: overview.components[0].acked > 2 * BAD_EVERY)
        assert int(monitor.call(monitor.panels[0].function, "1", 60)) > 0
        (tmp_path / "end").touch()
        bad = report.result().dead_letters
    overview = monitor.overview()
    assert {each.name: (each.kind, each.inputs) for each in overview.components} == {
        "numbers": ("source", []),
        "check": ("map", ["numbers"]),
        "key_by": ("key_by", ["check"]),
        "add": ("stateful", ["key_by"]),
        "sum": ("model", ["add"]),
        "map": ("map", ["sum"]),
        "rows": ("sink", ["map"]),
        "count": ("count", ["key_by"]),
        "counts": ("sink", ["count"]),
    }
    parts, read = by_name(overview), overview.checkpoints[-1].records
    assert parts["numbers"].emitted == parts["numbers"].acked == parts["check"].received == read
    assert parts["check"].emitted == parts["count"].received == parts["sum"].received == read - bad
    assert parts["check"].dead_letters == parts["check"].failed == bad
    assert parts["key_by"].emitted == read - bad
    assert parts["rows"].received == parts["rows"].emitted == parts["map"].emitted
    assert (parts["counts"].emitted, parts["counts"].waiting) == (KEYS, 0)
    (group,) = overview.dead_letters
    assert (group.component, group.count, group.record) == ("check", bad, (bad - 1) * BAD_EVERY)
    assert group.files == [str(report.result().dead_letter_file)]
    assert all(each.size_bytes > 0 and each.secs > 0 for each in overview.checkpoints)
    assert msgspec.structs.astuple(*overview.sources) == ("counter", 2.5, None, "live", 1, None)


def test_a_record_may_stand_for_several():
    class Page(list):
        __record_count__ = list.__len__

    flow = Flow("pages")
    pages = flow.read(read_values([3, 40])).map(lambda n: Page([0] * n))
    pages.key_by(len).count().write(write_list([]))
    assert by_name(final_overview(flow))["count"].received == 43


def test_dead_letters_are_few_and_short_and_can_be_sent():
    class Unreadable(Source):
        may_block = False

        def read(self, reading):
            yield Chunk(list(range(1, 41)), 1)

        def decode(self, records, reject):
            for n in records:
                reject("\ud800" + "x" * 100_000, "\ud800" + "y" * n + " z" * 100_000)
            return records

    flow = Flow("long")
    flow.read(Unreadable()).write(write_list([]))
    overview = final_overview(flow)
    assert by_name(overview)["read"].dead_letters == 40
    assert sorted((each.count, each.is_mixed) for each in overview.dead_letters) == [
        *[(1, False)] * MAX_CAUSES_PER_STEP,
        (40 - MAX_CAUSES_PER_STEP, True),
    ]
    assert len(msgspec.json.encode(overview)) < 30_000


@pytest.mark.parametrize("workers", [1, 2])
def test_a_paused_flow_answers_calls_and_changes_nothing(tmp_path, workers):
    monitor = (job := Job(sums, config=sums_config(tmp_path), workers=workers)).monitor()

    def count_for(key):
        return int(monitor.call(monitor.panels[0].function, str(key), 60))

    with running(job), ThreadPoolExecutor(20) as callers:
        wait_until(lambda: count_for(1), "a count")
        monitor.pause()
        wait_until(lambda: "concluded" in next(tmp_path.glob(".rows*")).read_text(), "the pause")
        counts = list(callers.map(count_for, range(KEYS)))
        assert list(callers.map(count_for, range(KEYS))) == counts
        overview = overview_when(
            monitor, lambda overview: by_name(overview)["count"].received == sum(counts)
        )
        assert overview.status == "paused"
        monitor.resume()
        wait_until(lambda: count_for(1) > counts[1], "more input")


def test_unnamed_steps_that_answer_calls_count_under_their_function_or_panel(tmp_path):
    (tmp_path / "log").touch()
    flow = Flow("calls")
    flow.read(read_lines("log", follow=True)).write(write_list([]))
    flow.function("shout").map(str.upper).map(str.strip, name="trim").map(str).reply()
    flow.panel("total", kind="counter").map(lambda _: '{"value": 7}').reply(lambda rows: rows[0])
    monitor = (job := Job(flow)).monitor()
    wanted = {"function.shout", "trim", "panel.total.ask"}
    with running(job):
        assert monitor.call("shout", " a", 60) == '["A"]'
        assert monitor.call(monitor.panels[0].function, "", 60) == '{"value": 7}'
        overview = overview_when(monitor, lambda overview: wanted <= overview.other_work.keys())
    assert overview.other_work.keys() - {"(saving)"} == wanted


def test_frequent_calls_do_not_keep_a_quiet_window_open():
    flow = Flow("windows")
    keyed = flow.read(read_lines("log", follow=True), idle=1).key_by(lambda _: "all")
    keyed.tumbling(2, time=float, lateness=1).count().write(write_list([]))
    flow.function("echo").reply()
    driver = FlowDriver(flow, feed={"read": ["1000"]})
    driver.settle()
    for _ in range(60):
        driver.advance(0.1)
        assert driver.call("echo", "hello") == '["hello"]'
    assert [window.value for window in driver.rows("write")] == [1]
