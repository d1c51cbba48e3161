"""One large object in a flow, saved as a snapshot and a log."""

import json
from itertools import accumulate

import pytest

from rainband import ComponentError, Flow, TopologyError
from rainband.connectors import read_live, read_values, write_list
from rainband.flow import Model
from rainband.state import open_store
from rainband.testing import FlowDriver


class Total(Model):
    """Its records are heavy, so that its log soon outgrows its snapshot."""

    def __init__(self):
        self.total = self.applied = 0

    def apply(self, record):
        self.absorb(record)
        self.applied += 1
        return self.total

    def absorb(self, digest):
        self.total = self.total * 3 % 1009 + digest[0]

    def save(self):
        return self.total

    def restore(self, saved):
        self.total = saved

    def answer(self, question):
        return self.total + int(question)

    def conclude(self):
        return [f"end {self.total}"]

    def metrics(self):
        return {"applied": self.applied}


def records(count):
    return [(n, bytes(20_000)) for n in range(count)]


def totals(count):
    running = list(accumulate(range(count), lambda total, n: total * 3 % 1009 + n))
    return [*running, f"end {running[-1]}"]


def make_flow(given, rows, *, replicated=False, outlives_input=False):
    flow = Flow("totals")
    model = flow.read(read_values(given)).through(Total, replicated=replicated)
    model.write(write_list(rows))
    flow.function("plus", outlives_input=outlives_input).ask(model).reply(sum)
    return flow


@pytest.mark.parametrize("replicated", [False, True])
@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("batch", [1, 7, 80])
def test_tasks_batches_and_crashes_change_no_output(replicated, tasks, batch):
    flow = make_flow(records(300), [], replicated=replicated, outlives_input=True)
    driver = FlowDriver(flow, tasks=tasks, config={"rainband.batch.size": batch})
    for _ in range(12):
        for _ in range(max(20 // batch, 1)):
            driver.step()
        driver.crash()
    driver.run()
    rows = driver.rows("write")
    assert rows == totals(300)
    assert json.loads(driver.call("plus", "5")) == rows[-2] + 5


def test_replicas_share_the_applying():
    flow = make_flow(records(90), rows := [], replicated=True)
    report = flow.run(config={"rainband.tasks": 3})
    assert rows == totals(90)
    assert [metrics["applied"] for metrics in report.metrics["2-model"]] == [30] * 3


def test_a_later_run_goes_on_and_the_store_stays_small(tmp_path):
    config = {"rainband.checkpoint.secs": 1e-9, "rainband.batch.size": 10}
    for count, tasks in [(40, 1), (500, 2), (1000, 3)]:
        flow = make_flow(records(count), rows := [], replicated=True)
        flow.run(state=tmp_path, config=config | {"rainband.tasks": tasks})
        assert rows == totals(count)[-len(rows) :]
    assert len(rows) == 501
    store = open_store(str(tmp_path), "totals")
    stored = sum(map(len, store.read(store.names("state/model/"))))
    store.close()
    assert 0 < stored < 3_000_000  # The records had 20 MB.


def test_a_model_that_raises_stops_the_job():
    with pytest.raises(ComponentError, match="Step 'model'"):
        make_flow([(1,), ("one",)], []).run()


def test_only_a_model_can_be_asked():
    numbers = Flow("asks").read(read_values([1]))
    with pytest.raises(TopologyError, match="through"):
        numbers.ask(numbers)


@pytest.mark.parametrize("crashes", [0, 3])
def test_what_a_model_erases_leaves_the_store_in_time_though_no_more_comes(crashes):
    loaded = []

    class Names(Model):
        def __init__(self):
            self.names = set()

        def apply(self, record):
            self.erasures += record in self.names
            self.names ^= {record}

        def absorb(self, digest):
            loaded.append(digest)
            self.apply(digest)

        def save(self):
            return sorted(self.names)

        def restore(self, saved):
            loaded.extend(saved)
            self.names = set(saved)

    flow = Flow("names")
    flow.read(read_live(iter(()))).through(Names).write(write_list([]))
    driver = FlowDriver(flow, feed={"read": ["ana", "ben", "ana"]})
    for _ in range(crashes):
        driver.advance(200)
        driver.crash()
    driver.advance(700 - 200 * crashes)
    loaded.clear()
    driver.crash()
    driver.settle()
    assert loaded == ["ben"]
