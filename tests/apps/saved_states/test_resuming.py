"""The states that each format wrote, cut off part way, must go on working. See write.py."""

import json
import shutil
from pathlib import Path

import pytest

from rainband.state.store import FORMAT
from tests.apps.saved_states.write import OPTIONS


def rows_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("app", OPTIONS)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_it_resumes_to_the_result_of_an_unbroken_run(rainband, tmp_path, number, app):
    shutil.copytree(Path(__file__).parent / f"format-{number}" / app, tmp_path, dirs_exist_ok=True)
    unbroken = rows_in(tmp_path / "unbroken.jsonl")
    assert rows_in(tmp_path / "out.jsonl") != unbroken
    rainband(*json.loads((tmp_path / "command.json").read_text()))
    # Processors differ in the last digits of a novelty.
    assert rows_in(tmp_path / "out.jsonl") == [pytest.approx(row, abs=1e-4) for row in unbroken]
