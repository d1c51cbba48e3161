"""Watermarks of partitions and files. A record is its own time."""

import json
import random

import pytest

from rainband import Flow, agg
from rainband.connectors import Chunk, Source, read_jsonl, read_live, read_values, write_list
from rainband.testing import FlowDriver


def counting(feed, *, own_time=False, tasks=2, config=None, **options):
    flow = Flow("test")
    timing = {"time": float, "lateness": options.pop("lateness", 0)}
    stream = flow.read(read_live([]), name="in", **options, **({} if own_time else timing))
    windows = stream.key_by(lambda _: 0).tumbling(10, **(timing if own_time else {}))
    windows.count().map(lambda row: (row.start.timestamp(), row.value)).write(write_list([]))
    windows.late.write(write_list([]), name="late")
    driver = FlowDriver(flow, feed={"in": feed}, tasks=tasks, config=config)
    driver.settle()
    return driver


def feed(driver, *times, partition):
    driver.feed("in", times, partition=partition)
    driver.settle()


@pytest.mark.parametrize("own_time", [False, True])
def test_a_partition_that_is_behind_loses_nothing(own_time):
    driver = counting({0: [1, 200, 201], 1: [2]}, own_time=own_time)
    assert driver.rows("write") == []
    driver.crash()
    feed(driver, 3, 11, 4, partition=1)
    assert (driver.rows("write"), driver.rows("late")) == ([(0, 3)], [4])


def test_silence_moves_no_watermark_and_the_log_names_the_partition(caplog):
    driver = counting({"a": [1, 25], "b": [2, 5]})
    driver.advance(3600)
    assert driver.rows("write") == []
    (message,) = caplog.messages
    assert "waits for b of the source 'in', which has had no later record" in message


def test_a_silent_partition_is_left_out_after_a_minute_while_others_move():
    driver = counting({0: [1], 1: []})
    for time in range(2, 13):
        driver.advance(5)
        feed(driver, time, partition=0)
    assert driver.rows("write") == []
    driver.advance(6)
    assert driver.rows("write") == [(0, 9)]
    feed(driver, 5, 13, partition=1)
    feed(driver, 30, partition=0)
    assert (driver.rows("write"), driver.rows("late")) == ([(0, 9)], [5])


def test_partitions_keep_their_watermarks_while_a_restart_reads_another_source():
    flow = Flow("test")
    flow.read(read_values([]), name="first").write(write_list([]), name="other")
    stream = flow.read(read_live([]), time=float, lateness=0, name="in")
    stream.key_by(lambda _: 0).tumbling(10).count().write(write_list([]))
    driver = FlowDriver(flow, feed={"first": [], "in": {0: [1, 50], 1: [2]}})
    driver.end("first")
    driver.settle()
    driver.feed("first", ["more"])
    driver.crash()
    feed(driver, 11, partition=1)
    assert [row.value for row in driver.rows("write")] == [2]


def test_after_a_stall_of_all_partitions_one_may_resume_first():
    driver = counting({0: [1], 1: [2]})
    driver.advance(1200)
    feed(driver, 3, 300, partition=0)
    driver.advance(3)
    feed(driver, 4, 300, partition=1)
    assert driver.rows("write") == [(0, 4)]


def test_with_idle_a_silent_partition_is_left_out_and_then_the_clock_moves_on():
    driver = counting({0: [1, 12], 1: []}, idle=5)
    driver.advance(3)
    feed(driver, 13, partition=0)
    driver.advance(3)
    assert driver.rows("write") == [(0, 1)]
    driver.advance(5)
    assert driver.rows("write") == [(0, 1), (10, 2)]


def test_one_wrong_timestamp_does_not_free_a_partition_that_is_behind():
    driver = counting({0: [1, 200], 1: [2, 86400, 3]})
    feed(driver, 4, 10, partition=1)
    assert (driver.rows("write"), driver.rows("late")) == ([(0, 4)], [])


def test_a_jump_in_every_partition_is_accepted():
    driver = counting({0: [1, 86400], 1: [2, 86400]})
    assert driver.rows("write") == [(0, 2)]


def test_a_record_after_a_long_silence_is_no_outlier():
    driver = counting({0: [1, 2]})
    driver.advance(7200)
    feed(driver, 7200, partition=0)
    assert driver.rows("write") == [(0, 2)]


@pytest.mark.parametrize("own_time", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_which_records_are_late_does_not_depend_on_the_batches(own_time, seed):
    rng = random.Random(seed)
    arrivals = [(rng.randrange(3), n / 4 - rng.randrange(25)) for n in range(100, 400)]
    arrivals[150] = (0, 86400)
    latest, late = dict.fromkeys(range(3), -1000), []
    for partition, time in arrivals:
        late += [time] * (time // 10 * 10 + 10 <= min(latest.values()) - 5)
        latest[partition] = max(latest[partition], time if time < 86400 else 0)
    for size, tasks in (5, 1), (1000, 2):
        config = {"rainband.batch.size": size}
        partitions = {0: [], 1: [], 2: []}
        driver = counting(partitions, own_time=own_time, tasks=tasks, config=config, lateness=5)
        for partition, time in arrivals:
            driver.feed("in", [time], partition=partition)
        driver.settle()
        assert driver.rows("late") == late != []


def test_a_filter_that_drops_the_later_records_stalls_nothing():
    flow = Flow("test")
    early = flow.read(read_live([]), time=float, lateness=0).filter(lambda time: time < 5)
    early.key_by(lambda _: 0).tumbling(10).count().write(write_list([]))
    driver = FlowDriver(flow, feed={"read": [1, 2, 11]})
    driver.settle()
    assert [row.value for row in driver.rows("write")] == [2]


@pytest.mark.parametrize("lateness", [None, 0])
def test_each_file_of_a_history_counts_beside_a_live_source(tmp_path, lateness):
    for name in "abc":
        lines = (json.dumps({"at": minute * 60, "file": name}) for minute in range(120))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    flow = Flow("test")
    files = flow.read(read_jsonl(tmp_path / "*.jsonl"), time="at", lateness=lateness)
    both = files.merge(flow.read(read_live([]), time="at", name="live"))
    both.key_by().tumbling("1h").agg(n=agg.count()).write(write_list([]))
    driver = FlowDriver(flow, feed={"live": [{"at": 10}, {"at": 7300}]})
    driver.settle()
    assert ([row["n"] for row in driver.rows("write")], driver.dead_letters) == ([181, 180], [])


def test_windows_of_a_bounded_source_close_though_the_flow_goes_on():
    flow = Flow("test")
    flow.read(read_live([]), name="live").write(write_list([]), name="other")
    history = flow.read(read_values([25, 1, 2]), time=float)
    history.key_by(lambda _: 0).tumbling(10).count().write(write_list([]))
    driver = FlowDriver(flow, feed={"live": []})
    driver.settle()
    assert [row.value for row in driver.rows("write")] == [2, 1]


class Partitioned(Source):
    """Partition "b" is far behind. Text is rejected, and None is dropped without a word."""

    is_endless, may_block = True, False

    def read(self, reading):
        records, splits = [100, "bad", 1, None, 200, 2, 300, 11], {"a": 0, "b": 0}
        yield Chunk(records, 1, splits=splits, split_numbers=[0, 1, 1, 0, 0, 1, 0, 1])
        while True:
            yield Chunk([], 1, splits=splits)

    def decode(self, records, reject):
        for record in filter(lambda record: isinstance(record, str), records):
            reject(record, "it is text")
        return [{"at": record} for record in records if isinstance(record, int)]


@pytest.mark.parametrize("as_columns", [False, True])
def test_records_keep_their_partitions_when_decoding_drops_others(as_columns):
    flow = Flow("test")
    stream = flow.read(Partitioned(), time="at", lateness=0)
    keyed = stream.key_by() if as_columns else stream.key_by(lambda _: 0)
    keyed.tumbling(10).count().write(write_list([]))
    driver = FlowDriver(flow)
    driver.settle()
    assert [row.value for row in driver.rows("write")] == [2]
    assert [dead_letter["record"] for dead_letter in driver.dead_letters] == ["bad"]


def test_a_batch_may_have_chunks_of_partitions_with_different_columns():
    class Chunks(Partitioned):
        def read(self, reading):
            for number, record in enumerate([{"at": 1}, {"at": 2, "new": True}]):
                yield Chunk((record,), number, splits={"a": 0, "b": 0}, split_numbers=number)

        def decode(self, records, reject):
            return list(records)

    flow = Flow("test")
    stream = flow.read(Chunks(), time="at")
    stream.join(stream, "at", within=1).select("at").write(write_list([]))
    driver = FlowDriver(flow)
    driver.run()
    assert driver.rows("write") == [{"at": 1}, {"at": 2}]
