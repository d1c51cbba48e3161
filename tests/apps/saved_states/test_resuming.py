"""Each format's saved states, interrupted part way, must still restore. See write.py."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from rainband.state.store import FORMAT
from tests.apps.saved_states.write import OPTIONS, ROWS_A_DAY


def rows_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("app", OPTIONS)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_saved_state_resumes_to_the_result_of_an_uninterrupted_run(
    rainband, tmp_path, number, app
):
    shutil.copytree(Path(__file__).parent / f"format-{number}" / app, tmp_path, dirs_exist_ok=True)
    unbroken = rows_in(tmp_path / "unbroken.jsonl")
    assert rows_in(tmp_path / "out.jsonl") != unbroken
    rainband(*json.loads((tmp_path / "command.json").read_text()))
    # Later releases add columns, and processors differ in the last digits of a novelty.
    rows = [{name: row[name] for name in unbroken[0]} for row in rows_in(tmp_path / "out.jsonl")]
    assert rows == [pytest.approx(row, abs=1e-4) for row in unbroken]


def test_format_1_stories_continue_and_the_state_is_upgraded(rainband, tmp_path):
    shutil.copytree(Path(__file__).parent / "format-1" / "stories", tmp_path, dirs_exist_ok=True)
    rainband(*json.loads((tmp_path / "command.json").read_text()), "--stories=stories.jsonl")
    sizes = Counter(row["story"] for row in rows_in(tmp_path / "unbroken.jsonl"))
    stories = {story["event"]: story for story in rows_in(tmp_path / "stories.jsonl")}
    begun_before = {story: size for story, size in sizes.items() if int(story) < ROWS_A_DAY}
    assert {name: stories[name]["size"] for name in begun_before} == begun_before
    assert all(stories[name]["first_post"]["id"] == name for name in begun_before)
    with closing(sqlite3.connect(tmp_path / "state" / "state.db")) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(FORMAT,)]
