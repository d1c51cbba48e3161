"""The page on real jobs, started by the real command."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

FLOW = """
from rainband import Flow
from rainband.connectors import read_lines

flow = Flow("sums")
numbers = flow.read(read_lines("numbers.txt", follow=True)).map(int, name="parse")
numbers.show_counter("Total", lambda number: number)
numbers.show_line("Squares", lambda number: number**2, x=lambda number: number)
"""


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_flow_is_paused_and_rescaled_from_its_page_and_loses_nothing(launch, tmp_path):
    (tmp_path / "sums.py").write_text(FLOW)
    append(numbers := tmp_path / "numbers.txt", "1\n2\n<b>three</b>\n")
    page = launch("run", "sums.py")
    expect(page.locator(".counter")).to_have_text("3")
    page.get_by_role("slider", name="Squares").press("End")
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "2: Squares 4")

    page.get_by_role("tab", name="Topology").click()
    expect(page.locator("#nodes")).to_contain_text("parse")
    expect(page.locator("#dead-letters .record")).to_have_text("<b>three</b>")
    expect(page.locator("#sources td")).to_have_text(["numbers.txt", "live", "–", "0 B", "0"])
    expect(page.locator("#checkpoints tbody tr").first).to_be_visible()
    page.get_by_role("button", name="Pause job").click()
    expect(page.locator("#status")).to_have_text("Job paused")
    append(numbers, "10\n")
    page.get_by_role("button", name="Resume job").click()
    expect(page.locator("#control-outcome")).to_have_text("Resumed.")
    page.get_by_label("Workers").fill("2")
    page.get_by_role("button", name="Rescale").click()
    append(numbers, "100\n")
    expect(page.locator("#control-outcome")).to_have_text("Set to 2 workers.")
    expect(page.locator("#nodes")).to_contain_text("2 tasks")

    page.get_by_role("tab", name="Sums").click()
    expect(page.locator(".counter")).to_have_text("113")


def test_campaigns_are_shown_as_they_grow(launch, tmp_path):
    append(clicks := tmp_path / "clicks.txt", "ann spring tea true\nbob spring tea false\n")
    page = launch("campaigns", clicks, "--follow")
    cells = page.get_by_role("tabpanel", name="Campaigns").get_by_role("cell")
    expect(cells).to_have_text(["spring", "1", "2", "0.500"])
    append(clicks, "cat spring tea false\ndan spring tea false\n")
    expect(cells).to_have_text(["spring", "1", "4", "0.250"])
    expect(page.locator(".line-panel .legend").first).to_contain_text("spring")

    # These outnumber the table's rows, and the best of them has the fewest impressions.
    append(clicks, "".join(f"{u} sale-{n} tea false\n" for n in range(250) for u in ("ann", "bob")))
    append(clicks, "ann <b>tiny</b> tea true\n")
    note = page.locator(".table-panel .note")
    expect(note).to_have_text("200 of 252 rows")
    assert page.locator(".table-panel .table-frame").bounding_box()["height"] > 500
    page.get_by_role("button", name="effectiveness").click()
    expect(cells.first).to_have_text("<b>tiny</b>")
    page.get_by_role("searchbox").fill("SALE-24")
    expect(note).to_have_text("11 matches in 252 rows")
