"""The Topology view of real flows: what is slow, and what has failed."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from rainband import ComponentError, Flow, Job
from rainband.connectors import read_lines, read_values, write_list
from rainband.engines.overview import ErrorSummary
from rainband.web import Dashboard
from tests.engines.support import running
from tests.web.fake_jobs import MARKUP, FakeJob
from tests.web.monitors import NOON, TOKEN, client_of
from tests.web.slow_flows import gated

pytestmark = pytest.mark.browser


@pytest.fixture(autouse=True)
def _quick_figures(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rainband.engines.overview_builder._RATE_WINDOW_SECS", 0.5)
    monkeypatch.setattr("rainband.engines.local.supervisor._POLL_SECS", 0.1)
    monkeypatch.setattr("rainband.web.poller._OVERVIEW_SECS", 0.2)


def step_row(page, name):
    rows = page.get_by_role("table", name="Steps").get_by_role("row")
    return rows.filter(has=page.get_by_role("cell", name=name, exact=True)).get_by_role("cell")


@pytest.mark.parametrize("workers", [1, 2])
def test_the_step_that_stalls_is_named_while_its_batch_is_under_way(show, tmp_path, workers):
    (lines := tmp_path / "lines.txt").touch()
    config = {"folder": str(tmp_path), "rainband.checkpoint.secs": 0.1}
    job, sent = Job(gated, config=config, workers=workers), 0

    @contextmanager
    def stalled(step):
        nonlocal sent
        (gate := tmp_path / step).touch()
        try:
            expect(verdict).not_to_contain_text(step)
            with lines.open("a") as file:
                file.write("".join(f"{n}\n" for n in range(30)))
            yield
        finally:
            gate.unlink()
        sent += 30
        for sink in ("store", "notify"):
            expect(step_row(page, sink).nth(8)).to_have_text(str(sent))

    with running(job):
        page = show(job.monitor(), "#topology")
        verdict = page.locator("#bottleneck")
        with stalled("enrich"):
            expect(verdict).to_have_text(re.compile(r"^enrich is the bottleneck: .* (9\d|100)%"))
            expect(page.locator("[data-component=count] .load")).to_contain_text("light")
        with stalled("store"):
            expect(verdict).to_have_text(re.compile(r"^store is the bottleneck: .*\d rows? wait"))
            with client_of(page.url.removesuffix("#topology"), TOKEN) as client:
                families = text_string_to_metric_families(client.get("/metrics").text)
            store = {
                sample.name: sample.value
                for family in families
                for sample in family.samples
                if sample.labels.get("component") == "store" and sample.value
            }
            assert store["rainband_bottleneck"] == 1 <= store["rainband_waiting_records"] <= 30
            assert store["rainband_busy_seconds_total"] > 0.2
        if workers == 1:
            with stalled("notify"):
                expect(verdict).to_have_text(re.compile(r"^notify is the bottleneck: .* 30 rows"))
            with stalled("prices"):
                expect(verdict).to_have_text(
                    re.compile(r"^lookup holds the flow .*\d records? waits? until prices")
                )
                expect(page.locator("[data-component=lookup]")).to_contain_text("Holds the flow")
        # Three steps read it, and one of them is a panel.
        expect(step_row(page, "strip").nth(8)).to_have_text(str(sent))
        expect(page.locator("[data-component=lookup] .unseen")).to_have_text(
            "Reads from latest, key_by-2."
        )


def test_dead_letters_are_grouped_by_step_and_error(show, tmp_path):
    def price(number):
        return {}[MARKUP] if number % 10 == 1 else 1 / (number % 50)

    flow = Flow("orders")
    texts = [each for n in range(60) for each in (f"x{n}", *map(str, range(5 * n, 5 * n + 5)))]
    numbers = flow.read(read_values(texts)).map(int, name="parse").map(abs, name="never")
    numbers.map(price, name="price").write(write_list([]))
    (job := Job(flow)).run()
    page = show(job.monitor())

    groups = page.locator("#dead-letters li")
    expect(groups.locator(".byline > :not(time)")).to_have_text(
        ["parse", "60", "price", "30", "price", "6"]
    )
    expect(groups.locator(".message")).to_contain_text(["'x59'", MARKUP, "ZeroDivisionError"])
    expect(groups.locator(".record")).to_have_text(["x59", "291", "250"])
    expect(page.locator("#dead-letters")).to_contain_text("96 records")
    expect(page.locator("#dead-letters")).to_contain_text(f"{tmp_path}/orders.dead-letters.jsonl")
    expect(page.locator("#nodes .faults")).to_have_text(
        ["", "60 dead letters", "", "36 dead letters", ""]
    )
    expect(page.locator("#errors")).to_contain_text("None besides the dead letters.")
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_dead_letters_are_said_to_wait_for_a_checkpoint(show, tmp_path):
    (lines := tmp_path / "lines.txt").write_text("1\n")
    flow = Flow("orders")
    flow.read(read_lines(lines, follow=True)).map(int, name="parse").write(write_list([]))
    job = Job(flow, config={"rainband.checkpoint.secs": 3600}, state=tmp_path / "state")
    with running(job):
        page = show(job.monitor())
        expect(empty := page.locator("#dead-letters .empty")).to_have_text("No dead letters.")
        with lines.open("a") as file:
            file.write("x\n2\n")
        expect(empty).to_have_text("1 dead letter is waiting for a checkpoint.")
        expect(page.locator("#errors")).to_contain_text("None besides the dead letters.")
    expect(page.locator("#dead-letters .record")).to_have_text("x")
    expect(empty).to_be_hidden()


def test_failures_that_may_have_been_replayed_are_not_counted_as_dead_letters(show):
    page = show(job := FakeJob())
    expect(empty := page.locator("#dead-letters .empty")).to_have_text("No dead letters.")
    job.current.errors = [ErrorSummary(NOON, "split", "The flow returns to its last checkpoint.")]
    job.current.components[0].kind = "map"
    expect(empty).to_have_text("None saved. Any new ones are waiting for a checkpoint.")


def test_a_job_that_fails_says_why_and_lists_no_dead_letters_that_it_did_not_write(visit):
    flow = Flow("outage")
    flow.read(read_values(["x"] * 200)).map(int, name="parse").write(write_list([]))
    job = Job(flow)
    with Dashboard(job.monitor(), port=0) as dashboard:
        page = visit(dashboard.address, token=dashboard.token, refusals=True)
        expect(page.locator("#status")).to_have_text("Starting")
        with pytest.raises(ComponentError):
            job.run()
    page.wait_for_event("requestfailed", lambda request: request.url.endswith("/api/panels"))
    expect(page.locator("#status")).to_have_text("Failed")
    expect(page.locator("#notice")).to_contain_text("100 failures in a row")
    expect(page.locator("#errors .message")).to_contain_text("Step 'parse'")
    expect(page.locator("#dead-letters")).to_contain_text("No dead letters.")
    expect(step_row(page, "parse").last).to_have_text("0")
