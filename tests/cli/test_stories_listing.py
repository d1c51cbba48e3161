"""What `rainband stories` lists, and its files of stories and alerts."""

import csv
import io
import json

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from rainband.apps.stories import StoryDetector, Verdict, alerts_frame, stories_frame
from rainband.apps.stories.demo import EVENTS, demo_posts
from rainband.connectors import Parcel, Writing
from rainband.connectors.files.sinks.structs import write_structs

BARGE, MAYOR, GIRAFFES, BLACKOUT, CUP = (event.first for event in EVENTS)


def rows_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_the_files_have_what_python_gives(rainband, tmp_path):
    detector = StoryDetector()
    detector.process(demo_posts())
    stories, alerts = stories_frame(detector.top(None)), alerts_frame(detector.alerts)
    rainband("stories", "--demo", "--stories=stories.parquet", "--alerts=alerts.parquet")
    assert pl.read_parquet(tmp_path / "stories.parquet").equals(stories)
    assert pl.read_parquet(tmp_path / "alerts.parquet").equals(alerts)
    assert set(stories["kind"]) == {"news", "chatter", "automated"}

    rainband("stories", "--demo", "--stories=stories.xlsx", "--alerts=alerts.csv", "--top=2")
    book = CalamineWorkbook.from_filelike(io.BytesIO((tmp_path / "stories.xlsx").read_bytes()))
    header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert header == stories.columns
    assert [row[header.index("first_post_text")] for row in rows] == [BLACKOUT, MAYOR]
    with (tmp_path / "alerts.csv").open(newline="") as file:
        assert [row["key_words"] for row in csv.DictReader(file)] == list(alerts["key_words"])


def test_a_short_list_says_so_and_is_not_padded(rainband):
    done = rainband("stories", "--demo", "--top=20")
    assert done.stdout.count("News, score") == done.stdout.count("First:") == len(EVENTS)
    assert "Only 5 stories look like news" in done.stderr


def test_watch_and_mute_apply_to_alerts_too(rainband, tmp_path):
    options = ["--watch=barge,giraffes", "--mute=tram", "--alerts=alerts.jsonl", "--stories=-"]
    listed = map(json.loads, rainband("stories", "--demo", *options).stdout.splitlines())
    assert [story["first_post"]["text"] for story in listed] == [BARGE]
    assert {alert["first_post"]["text"] for alert in rows_in(tmp_path / "alerts.jsonl")} == {BARGE}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("giraffe", []), ("giraffe*", [GIRAFFES]), ("iraffe*", []), ("orrin bri*", [BARGE])],
)
def test_a_star_matches_any_ending(name, expected):
    detector = StoryDetector()
    detector.process(demo_posts())
    assert [story.first_post.text for story in detector.top(watch=[name])] == expected


def test_a_watch_list_that_the_shell_has_split_is_explained(rainband):
    done = rainband("stories", "--demo", "--watch", "flood,", "storm", status=2)
    assert "There is no file storm. If it belongs to --watch, put the whole list in" in done.stderr


def test_a_state_answers_with_no_input_and_each_answer_replaces_the_file(rainband, tmp_path):
    def listed(*options):
        rainband("stories", "--state=state", "--stories=stories.jsonl", *options)
        return [story["first_post"]["text"] for story in rows_in(tmp_path / "stories.jsonl")]

    rainband("stories", "--demo", "--out=posts.csv")
    assert len(listed("posts.csv", "--sensitivity=0.5", "--top=5")) == 5
    span = "--since=2030-04-01T11:00", "--until=2030-04-01T16:00+01:00"
    assert set(listed(*span, "--kind=news")) == {MAYOR, GIRAFFES}
    assert listed("--per=week", "--top=1", "--report=week.html") == [BLACKOUT]
    assert "From Monday 2030-04-01" in (tmp_path / "week.html").read_text()


def test_a_selection_that_matches_nothing_is_named(rainband, tmp_path):
    done = rainband("stories", "--demo", "--watch=zebra", "--report=page.html", "--alerts=a.csv")
    assert "There is no story of any kind about zebra. Only whole words match" in done.stderr
    assert "<h1>Stories about zebra</h1>" in (tmp_path / "page.html").read_text()
    assert pl.read_csv(tmp_path / "a.csv").is_empty()


@pytest.mark.parametrize("option", ["--per=day", "--since=2030-01-01"])
def test_periods_need_times(rainband, option):
    assert "no times" in rainband("stories", "-", option, stdin="a fire\na fire\n").stderr


def test_a_csv_file_from_before_the_event_column_keeps_its_columns(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "id,novelty,first,nearest,story,time,author,text\r\n"
    )
    sink = write_structs(str(path), Verdict)
    sink.open(Writing("run", is_endless=True))
    sink.write(
        Parcel([sink.prepare([Verdict("1", 1.0, True, None, "1", None, None, "a,\nb", "1")])], 0)
    )
    sink.close()
    assert pl.read_csv(path).rows() == [(1, 1.0, True, None, 1, None, None, "a,\nb")]
