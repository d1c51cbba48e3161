import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_the_sample_and_the_size_of_its_stream_are_live(launch, tmp_path):
    (table := tmp_path / "in.csv").write_text("id,note\n1,<b>one</b>\n")
    page = launch("sample", "in.csv", "--size=5", "--seed=1", "--follow")
    expect(page.locator(".counter")).to_have_text("1")
    expect(page.locator(".table-panel tbody")).to_contain_text("<b>one</b>")
    with table.open("a") as file:
        file.writelines(f"{n},more\n" for n in range(2, 500))
    expect(page.locator(".table-panel tbody tr")).to_have_count(5)
    expect(page.locator(".counter")).to_have_text(re.compile(r"^\d{3}$"))
