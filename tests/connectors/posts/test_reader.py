import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import RainbandError, UsageError
from rainband.connectors import Reading
from rainband.connectors.posts import DamagedInputError, Post, PostReader, ReadOptions
from rainband.connectors.posts.post import RecordBatch
from rainband.connectors.posts.sorter import EventSorter
from rainband.connectors.posts.source import PostPipeSource
from rainband.formats.inputs import find_inputs, zstd
from tests.connectors.contract import stored

NOON = datetime(2030, 4, 3, 12, tzinfo=UTC)
ROWS = [
    {
        "id": "007",
        "text": 'Café "open", again; twice\nover',
        "time": "2030-04-03T12:00:00Z",
        "author": "ana",
    },
    {"id": "901656910939770881", "text": "東京 🌧", "time": "2030-04-13T12:00:00Z", "author": "ben"},
]
EXPECTED = [(r["id"], r["text"], datetime.fromisoformat(r["time"]), r["author"]) for r in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COMPRESSORS = [
    partial(gzip.compress, mtime=0),
    bz2.compress,
    partial(lzma.compress, preset=0),
    zstd.compress,
]


def table(names=tuple(ROWS[0]), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([names, *(row.values() for row in ROWS)])
    return text.getvalue()


def parquet():
    file = io.BytesIO()
    pl.DataFrame(EXPECTED, schema=list(ROWS[0]), orient="row").write_parquet(file)
    return file.getvalue()


@pytest.fixture
def reader(tmp_path):
    def make(content, name="posts", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return PostReader(path, options=ReadOptions(**options))

    return make


def fields(posts):
    return [(post.id, post.text, post.time, post.author) for post in posts]


@pytest.mark.parametrize("name", ["posts", "posts.txt"])
@pytest.mark.parametrize(
    "content",
    [
        JSONL,
        "\ufeff\n" + JSONL.replace("\n", "\r\n\r\n"),
        json.dumps(ROWS),
        json.dumps(ROWS[::-1], indent=2),
        json.dumps({"count": 2, "results": ROWS}, indent=2),
        json.dumps({"anything": ROWS}),
        f"```json\n{json.dumps(ROWS, indent=2)}\n```\n",
        f"// Exported today\n{json.dumps({'results': ROWS}, indent=2)}",
        "".join(json.dumps(row, indent=1) for row in ROWS),
        table(),
        table(delimiter="\t"),
        "\ufeffsep=;\n" + table(delimiter=";", quoting=csv.QUOTE_ALL),
        "Tweets\nExported by me, today\n,,,\n" + table() + ",,,\n\n",
        table(["id", "text", "time", "Twitter Handle"]) + "Total:,,2,\n",
        table(["id", "Tweet Text", "Date Posted", "Account Name"]),
        table(["Tweet ID", " Full Text ", "createdAt", "SCREEN_NAME"], lineterminator="\r\n"),
        parquet(),
        gzip.compress(parquet(), mtime=0),
        *(compress(JSONL.encode()) for compress in COMPRESSORS),
    ],
    ids=lambda content: repr(content[:14]),
)
def test_every_form_gives_the_same_posts(reader, content, name):
    posts = reader(content, name)
    assert (fields(posts), posts.bad_records) == (EXPECTED, 0)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_header_may_be_wide(reader, pack):
    names = "".join(f"retweeted_status.field_{n}," for n in range(2000))
    assert [p.text for p in reader(pack(f"{names}text\n{',' * 2000}hi\n".encode()), "t.csv")] == [
        "hi"
    ]


def test_plain_lines_are_numbered(reader):
    posts = reader("[Breaking] message, from Ana\n\n{sigh} text\n")
    assert [(post.id, post.text) for post in posts] == [
        ("#1", "[Breaking] message, from Ana"),
        ("#2", "{sigh} text"),
    ]


def test_columns_can_be_named(reader):
    record = {
        "k": 12345678901234567890123,
        "text": "no",
        "doc": {"words": "yes"},
        "when": 1901448000,
    }
    posts = reader(json.dumps(record), columns={"id": "k", "text": "doc.words", "time": "when"})
    assert fields(posts) == [("12345678901234567890123", "yes", NOON, None)]


@pytest.mark.parametrize(
    ("content", "name", "columns", "complaint"),
    [
        (table(list("abcd")), "x.csv", {}, "no text column among.*--text-column"),
        (table(), "x.csv", {"author": "who"}, "no column 'who'"),
        (JSONL, "x", {"time": "when"}, "no column 'when'"),
        ('{"words": "hi", "n": 1}', "x", {}, "no posts.*--text-column"),
        (b"PK\x03\x04", "x.xlsx", {}, "save it as CSV"),
        ("<?xml version='1.0'?><a/>", "x", {}, "not RSS or Atom"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(reader, content, name, columns, complaint):
    with pytest.raises(UsageError, match=complaint):
        list(reader(content, name, columns=columns))


@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_another_encoding_is_named_or_detected(reader, encoding):
    assert fields(reader(table().encode("utf-16"), encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    "bad",
    [
        b'{"id": "3", "te',
        b"[1, 2]",
        b'"text"',
        b"null",
        b'{"id": 3}',
        b'{"text": "caf\xe9"}',
        b"[" * 10**5,
    ],
)
def test_a_bad_line_is_skipped_counted_and_located(reader, caplog, bad):
    first, second = JSONL.encode().splitlines()
    posts = reader(b"\n".join([first, b"", bad, second]), "day.jsonl")
    assert (fields(posts), posts.bad_records) == (EXPECTED, 1)
    assert "day.jsonl:3: skipped" in caplog.text


def test_json_quirks_are_not_bad_records(reader):
    (post,) = reader('{"id": 1.0, "text": "cut \\ud83d \\\\ud83d\ttab", "author": NaN}')
    assert (post.id, post.text, post.author) == ("1", "cut \ufffd \\ud83d\ttab", None)


def test_a_stray_quote_costs_only_its_own_row(reader, caplog):
    posts = reader('id,text\n1,"two\nlines"\n2,"never closed\n3,fine\n4,"also fine"\n', "t.csv")
    assert [post.id for post in posts] == ["1", "3", "4"]
    assert "t.csv:4: skipped" in caplog.text


def test_unquoted_tsv_keeps_its_quotes(reader):
    posts = reader('id\ttext\n1\t"Go" she said\n2\t"open\n3\tlast\n')
    assert [post.text for post in posts] == ['"Go" she said', '"open', "last"]


@pytest.mark.parametrize("rounded", ["9.0E+17", "9,01657E+17", "9.01656910939771E+017"])
def test_rounded_ids_lose_no_posts(reader, rounded):
    assert [post.id for post in reader(f"id;text\n{rounded};a\n{rounded};b\n")] == ["#1", "#2"]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2030-04-03 12:00", "2030-04-03T14:00:00+02:00", "2030-04-03 12:00:00 UTC"),
        *("Wed Apr 03 12:00:00 +0000 2030", "Wed, 03 Apr 2030 08:00:00 EDT", "2030/04/03 12:00"),
        *("April 3, 2030 12:00 PM", "03.04.2030 12:00", "Wed Apr 03 2030 14:00:00 GMT+0200 (CEST)"),
        *("1901448000", "1901448000000", "1901448000000000", "1901448000.0", "47576.5"),
        *("203004031200", "2030-04-03 15:00 MSK", "2030-04-03 14:00 SAST", "2030-04-03 12.00"),
        *("3.4.2030 klo 12.00.00", "03.04.2030, 12:00 Uhr", "2030. 4. 3 오후 12:00:00"),
        *("2030年4月3日 12:00", "12:00 PM · Apr 3, 2030", "2030-04-03 14:00:00 +0200 CEST"),
        "2030-04-03 13:00 CET+1",
    ],
)
def test_spellings_of_a_time(reader, spelling):
    (post,) = reader(f"text;time\nhi;{spelling}")
    assert post.time == NOON


def test_a_date_may_be_a_number(reader):
    assert next(iter(reader('{"text": "hi", "date": 20300403}'))).time == NOON.replace(hour=0)


@pytest.mark.parametrize("time", ["1.90145E+12", "00:05.0", "3 avril 2030", "2030-04-03 12:00 XYZ"])
def test_a_file_whose_times_are_spoilt_is_not_taken_to_be_in_order(reader, time):
    content = f"text,time\nlater,{time}\nearlier,{time}\n"
    with pytest.raises(UsageError, match=f"times such as '{re.escape(time)}'.*--time-column=''"):
        list(reader(content))
    assert [post.text for post in reader(content, columns={"time": ""})] == ["later", "earlier"]


def test_date_and_time_in_two_columns(reader):
    assert next(iter(reader("date,time,text\n2030-04-03,12:00:00,hi"))).time == NOON


def test_day_and_month_are_decided_by_the_file_or_the_user(reader):
    lone = "text,time\na,03/04/2030 12:00\n"
    assert next(iter(reader(lone + "b,13/04/2030 12:00"))).time == NOON
    assert next(iter(reader(lone + "b,04/13/2030 12:00"))).time.month == 3
    assert next(iter(reader(lone, day_first=True))).time == NOON
    with pytest.raises(UsageError, match=r"posts:2: '03/04/2030 12:00'.*--day-first"):
        list(reader(lone))


def minutes(numbers):
    rows = ({"id": str(n), "text": "x", "time": f"{NOON + timedelta(minutes=n)}"} for n in numbers)
    return [json.dumps(row) for row in rows]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("time", [None, "", "soon", 0, 1e30, "9999-12-31T00:00:00Z", "12:00", {}])
def test_a_post_without_a_usable_time_keeps_its_place(reader, time, step):
    lines = minutes(range(5))
    lines[2] = json.dumps({"id": "2", "text": "x", "time": time})
    posts = list(reader("\n".join(lines[::step])))
    assert [(post.id, post.time is None) for post in posts] == [(str(n), n == 2) for n in range(5)]


def test_files_merge_by_time(tmp_path):
    (tmp_path / "a[1].jsonl").write_text("\n".join(minutes([4, 2, 0])))
    (tmp_path / "b.jsonl").write_text("\n".join(minutes([1, 3])))
    posts = PostReader(tmp_path / "a[1].jsonl", tmp_path / "*.jsonl")
    assert [post.id for post in posts] == list("01234")


def test_a_pipe_keeps_its_order(tmp_path, caplog):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["\n".join(minutes([2, 0, 1]))]).start()
    assert [post.id for post in PostReader(pipe)] == list("201")
    assert "not in time order" in caplog.text


def test_a_pipe_drops_the_posts_that_follow_their_deletion(tmp_path):
    def post(text, author, year=None):
        return {"id": text, "text": text, "author": author, "time": year and f"{year}-01-01T00:00Z"}

    rows = [
        post("first", "al", 2019),
        {"id": "retracted", "deleted": True},
        {"author": "al", "time": "2020-01-01T00:00Z", "deleted": True},
        {"author": "bo", "deleted": True},
        post("retracted", "cy", 2021),
        post("delayed", "al", 2020),
        post("undated", "al"),
        post("old", "bo", 2021),
        post("returned", "al", 2021),
    ]
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["\n".join(map(json.dumps, rows))]).start()
    events = list(PostReader(pipe))
    assert [event.text for event in events if isinstance(event, Post)] == ["first", "returned"]
    assert len(events) == 5


def test_a_later_run_on_a_pipe_remembers_the_deletions(tmp_path):
    def run(position, *rows):
        threading.Thread(target=pipe.write_text, args=["\n".join(map(json.dumps, rows))]).start()
        source = PostPipeSource(find_inputs([pipe]), ReadOptions(), is_resumable=True)
        chunks = [chunk for chunk in source.read(Reading(stored(position), 100)) if chunk.length]
        ids = [event.id for chunk in chunks for event in RecordBatch(chunk.records).events]
        return chunks[-1].position, ids

    os.mkfifo(pipe := tmp_path / "pipe")
    one, two, three = ({"id": name, "text": name, "author": name} for name in "123")
    position, _ = run(None, {"id": "0", "text": "zero"})
    position, _ = run(position, {"id": "1", "deleted": True}, {"author": "2", "deleted": True})
    assert run(position, one, two, three)[1] == ["3"]


@given(
    seed=st.integers(0, 99),
    arrange=st.sampled_from(["sorted", "reversed", "shuffled"]),
    run_bytes=st.sampled_from([1, 30_000, 10**9]),
)
def test_sorting_is_the_same_however_much_fits_in_memory(seed, arrange, run_bytes):
    random = Random(seed)
    times = sorted(NOON + timedelta(seconds=random.randrange(150)) for _ in range(600))
    expected = [Post(str(n), "x", time) for n, time in enumerate(times)]
    posts = random.sample(expected, 600) if arrange == "shuffled" else expected
    posts = posts[::-1] if arrange == "reversed" else posts
    order = EventSorter(run_bytes)
    for begin in range(0, 600, 50):
        order.add(RecordBatch(posts[begin : begin + 50]))
    assert [post for batch in order.batches() for post in batch.events] == expected
    order.close()


@pytest.fixture(scope="module")
def lines():
    return minutes(range(30_000))


@pytest.mark.parametrize("compress", [*COMPRESSORS, None])
def test_a_truncated_file_is_an_error_after_what_was_readable(reader, lines, compress):
    whole = compress("\n".join(lines).encode()) if compress else f"[{','.join(lines)}]".encode()
    posts = []
    with pytest.raises(DamagedInputError, match="cut short"):
        posts += reader(whole[:-40])
    assert [post.id for post in posts] == list(map(str, range(len(posts))))
    assert 10_000 < len(posts) <= 30_000


def test_truncated_parquet_is_an_error(reader):
    with pytest.raises(DamagedInputError):
        list(reader(parquet()[:-9]))


@given(st.sampled_from([JSONL, json.dumps(ROWS, indent=1), table()]), st.data())
def test_no_damage_gives_anything_but_posts_or_an_explanation(tmp_path_factory, content, data):
    at, junk = data.draw(st.integers(0, len(content))), data.draw(st.binary(max_size=6))
    path = tmp_path_factory.mktemp("fuzz") / "posts"
    path.write_bytes(content.encode()[:at] + junk + content.encode()[at + 2 :])
    try:
        posts = list(PostReader(path))
    except RainbandError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert all(post.id and post.text.encode() is not None for post in posts)


def test_missing_values_and_escaped_formulas_in_csv(reader):
    posts = reader("id,title,summary,author\nNA,'@ana hi,,NA\nNA,NA,rain,ben\n", "r.csv")
    assert fields(posts) == [("#1", "@ana hi", None, None), ("#2", "rain", None, "ben")]


@pytest.mark.parametrize(
    ("authors", "likes", "read"),
    [
        (["NA", "ben", "NULL"], "1", ["NA", "ben", None]),
        (["NA", "ben", "cy"], "NA", [None, "ben", "cy"]),
        (["NA", "NA", "cy"], "1", [None, None, "cy"]),
    ],
)
def test_an_author_is_called_na_unless_that_marks_missing_values(reader, authors, likes, read):
    rows = (f"{number},rain,{author},{likes}\n" for number, author in enumerate(authors))
    assert [post.author for post in reader("id,text,author,likes\n" + "".join(rows))] == read


def test_a_spreadsheets_formulas_are_not_taken_for_text(reader):
    posts = reader('Tweet ID;Texte;Auteur\n"=""901656910939770881""";#NAME?;ana\n')
    assert fields(posts) == [("901656910939770881", "", None, "ana")]


def test_a_windows_csv_is_read_whole_or_refused(reader):
    content = "id,text\n1,café\n2,tea\n3,olé\n".encode("cp1252")
    assert [post.text for post in reader(content)] == ["café", "tea", "olé"]
    with pytest.raises(UsageError, match="--encoding"):
        list(reader(content, encoding="utf-8"))


def test_ties_in_a_newest_first_file_without_ids(reader):
    posts = reader("date,text\n2030-01-02,c\n2030-01-01,b\n2030-01-01,a\n")
    assert [post.text for post in posts] == list("abc")


def test_ids_can_be_ignored(reader):
    assert [post.id for post in reader(table(), columns={"id": ""})] == ["#1", "#2"]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("Veröffentlicht", "03.04.2030 12:00"),
        ("sent", "Wed Apr 03 12:00:00 +0000 2030"),
        ("uid;epoch", "1234567890;1901448000000"),
        ("version;price;x", "1.2.30;2019.50;2030-04-03T12:00Z"),
        ("user_created;when;scraped_at", "2019-01-01;April 3, 2030 12:00 PM;2031-01-01"),
        ("score;Wann", "47000.5;47576,50000"),
        ("Datum;Uhrzeit", "03.04.2030;12:00"),
        ("Tag;time", "03.04.2030;12:00"),
        ("tweet_date;tweet_time", "2030-04-03 00:00:00;12:00"),
        ("created_at;time;watch_time", "2030-04-03T12:00Z;14:00;3:45"),
    ],
)
def test_times_are_found_under_any_name(reader, names, cells):
    posts = reader(f"text;{names}\nblank{';' * len(names.split(';'))}\nhi;{cells}\n", "t.csv")
    assert {post.text: post.time for post in posts} == {"blank": None, "hi": NOON}


def test_a_choice_between_dates_is_left_to_the_user(reader):
    row = "storm,23.04.2030 12:00,24.04.2030 12:00"
    with pytest.raises(UsageError, match="both 'Erstellt' and 'Geändert'"):
        list(reader(f"text,Erstellt,Geändert\n{row}", "t.csv"))
    (post,) = reader(f"text,joined,scraped_at\n{row}", "t.csv")
    assert post.time is None


def test_whole_numbers_that_pandas_wrote_as_floats_are_the_same_ids(reader):
    posts = reader("id,text\n1.0,a\n,b\n3.0,c\n3.10,d\n", "t.csv")
    assert [post.id for post in posts] == ["1", "#2", "3", "3.10"]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_may_hold_texts_or_stray_items(reader, indent):
    assert [post.text for post in reader(json.dumps(["rain", "snow"], indent=indent))] == [
        "rain",
        "snow",
    ]
    posts = reader(json.dumps([ROWS[0], None, ROWS[1]], indent=indent))
    assert (fields(posts), posts.bad_records) == (EXPECTED, 1)


def test_the_sample_of_a_wide_table_has_fewer_rows(reader, monkeypatch):
    content = "text,when\n" + "rain,soon\n" * 2 + "hail,2030-04-03T12:00:00Z\n" * 9
    assert list(reader(content, "whole.csv"))[-1].time == NOON
    monkeypatch.setattr("rainband.connectors.posts.mapper._SAMPLE_VALUES", 4)
    assert list(reader(content, "cut.csv"))[-1].time is None
