from itertools import combinations

import pytest
from playwright.sync_api import expect

from rainband import UsageError
from rainband.engines.event_time import SplitWatermark, StepWatermark
from rainband.engines.overview import DeadLetterSummary, ErrorSummary
from tests.web.fake_jobs import MARKUP, PHONE, FakeJob, component, spills_sideways
from tests.web.monitors import NOON

pytestmark = pytest.mark.browser


@pytest.fixture
def job():
    job = FakeJob()
    job.current.components = [
        component("lines"),
        component("split", ["lines"], busy=[0.2, 0.97]),
        component("tag", ["lines"], busy=[0.6]),
        component("count", ["split", "tag", "lines"], busy=[None]),
    ]
    return job


def expect_row(page, table, number, cells):
    row = page.get_by_role("table", name=table).locator("tbody tr").nth(number)
    expect(row.locator("td")).to_have_text(cells)


@pytest.mark.parametrize(("screen", "onwards"), [({}, "x"), (PHONE, "y")], ids=["desk", "phone"])
def test_components_follow_their_inputs_without_overlapping(show, job, screen, onwards):
    page = show(job, **screen)
    nodes = page.locator("[data-component]")
    expect(nodes).to_have_count(4)
    expect(page.locator("#edges path")).to_have_count(5)
    lines, split, tag, count = boxes = [node.bounding_box() for node in nodes.all()]
    assert lines[onwards] < split[onwards] == tag[onwards] < count[onwards]
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) > a["width"] or abs(a["y"] - b["y"]) > a["height"]
    assert not spills_sideways(page)


def test_the_busiest_task_gives_the_colour_the_words_and_the_verdict(show, job):
    page = show(job)
    expect(page.get_by_role("tab")).to_have_text(["Topology"])
    expect(page.locator("#nodes .load")).to_have_text(
        ["10% light", "97% saturated", "60% busy", "– unknown"]
    )
    colours = page.locator("[data-component]").evaluate_all(
        "nodes => nodes.map(node => getComputedStyle(node).backgroundColor)"
    )
    assert len(set(colours)) == 4
    expect(page.locator("[data-component=split]")).to_contain_text("in 120/s out 5,700/s")
    expect(page.locator("#bottleneck")).to_contain_text(
        "split is the bottleneck: the busiest of its 2 tasks works 97% of the time."
    )
    job.current.bottleneck, job.current.other_work = "(saving)", {"(saving)": 0.99}
    expect(page.locator("#bottleneck")).to_have_text(
        "Saving checkpoints is the bottleneck: it takes 99% of the time."
    )
    job.current.bottleneck = None
    expect(page.locator("#bottleneck")).to_contain_text("There is no bottleneck")


def test_metrics_and_errors_are_listed_as_text(show, job):
    job.current.errors = [
        ErrorSummary(NOON, "tag", "older"),
        ErrorSummary(NOON, MARKUP, MARKUP * 9),
    ]
    job.current.dead_letters = [
        DeadLetterSummary(NOON, "split", "KeyError: 'x'", {"y": MARKUP}, MARKUP, 1200, [MARKUP])
    ]
    job.current.metrics = {"split": [{"cached": 4}, {"cached": 5, "feed": {"lag": {}, "bad": 1}}]}
    page = show(job, **PHONE)

    rates, totals = ["120", "5,700", "", "12.3 ms"], ["1,200", "3,400", "1,100", "7", "0"]
    expect_row(page, "Components", 1, ["split", "2", "97%", *rates, *totals])
    expect_row(page, "Sources", 0, ["feed", "live", "2.5 s", "–", "1"])
    expect_row(page, "Checkpoints", 0, ["12:00:00", "7", "100 ms", "500 B", "10"])
    expect_row(page, "Reported metrics", 0, ["split", "cached", "4 · 5"])
    expect_row(page, "Reported metrics", 1, ["split", "feed: bad", "– · 1"])
    expect(page.locator("#event-time")).to_be_hidden()
    expect(page.locator("#errors .message")).to_have_text([MARKUP * 9, "older"])
    expect(page.locator("#dead-letters li p")).to_contain_text(
        ["split1,200", "KeyError: 'x'", f'{{"y":"{MARKUP}"}}', MARKUP]
    )
    expect(page.locator("#dead-letters .files")).to_have_text(f"They are in {MARKUP}")
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    assert not spills_sideways(page)


def test_figures_that_cover_a_long_time_name_no_bottleneck(show, job):
    job.current.window_secs = 3600
    page = show(job)
    expect(page.locator("#bottleneck")).to_have_text("Measuring the last few seconds…")
    expect(page.locator("#nodes")).not_to_contain_text("Bottleneck")


def test_event_time_marks_the_holder_and_folds_the_other_splits(show, job):
    noon = NOON.timestamp()
    splits = [
        SplitWatermark("logs", MARKUP, noon, 1234567, 0, False, True),
        *(SplitWatermark("orders", f"orders/{n}", None, 0, 90, True, False) for n in range(199)),
    ]
    job.current.event_time = [StepWatermark("window", noon, noon + 300, MARKUP, None, splits)]
    page = show(job, **PHONE)

    expect(page.locator("#watermarks header > *")).to_have_text(
        [
            "window",
            "Watermark 1 May 2024, 12:00:00, 5 min behind the latest event",
            f"It waits for {MARKUP}.",
        ]
    )
    holder = [f"logs {MARKUP} holds the step", "1 May 2024, 12:00:00", "1,234,567", "0 s"]
    expect_row(page, "Splits of window", 0, holder)
    expect_row(page, "Splits of window", 1, ["orders orders/0 idle, left out", "–", "0", "1 min"])
    expect(page.locator("#watermarks tbody tr")).to_have_count(6)
    page.get_by_role("button", name="Show all 200").click()
    expect(page.locator("#watermarks tbody tr")).to_have_count(200)
    assert not spills_sideways(page)


def test_the_job_is_paused_and_resumed(show, job):
    page = show(job)
    expect(page.locator("#status")).to_have_text("Live")
    page.get_by_role("button", name="Pause job").click()
    expect(page.locator("#notice")).to_contain_text("The job is paused")
    expect(page.get_by_role("button", name="Resume job")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#control-outcome")).to_have_text("Resumed.")
    expect(page.locator("#notice")).to_be_empty()
    assert job.current.status == "running"
    job.pause()  # As another tab would.
    expect(page.locator("#control-outcome")).to_be_empty()


def test_a_refused_rescaling_says_why(show, job):
    def refuse(workers):
        raise UsageError(f"{workers} workers are too many.")

    job.rescale = refuse
    page = show(job, refusals=True)
    page.get_by_label("Workers").fill("999")
    job.current.uptime_secs = 50
    expect(page.locator("#uptime")).to_have_text("up 50 s")
    page.keyboard.press("Enter")
    expect(page.locator("#control-outcome")).to_have_text("999 workers are too many.")

    job.current.can_rescale = False
    expect(page.get_by_label("Workers")).to_be_hidden()
    expect(page.get_by_text("workers cannot be changed while it runs")).to_be_visible()
