"""A post's text reads as its author wrote it."""

import csv
import html
import json
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband.connectors.feeds import record_row
from rainband.connectors.feeds.messages import MessageParser
from rainband.connectors.posts import Deletion, Post, PostReader, oversized
from rainband.connectors.posts.detection import PostFormat
from rainband.core.terminal import printable
from rainband.formats.markup import unescape

NOON = datetime(2030, 4, 3, 12, tzinfo=UTC)
WRITTEN = "R&D <3, and &amp; is how to escape it"
ESCAPED = html.escape(WRITTEN)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: 0 for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def write_parquet(path, rows):
    pl.DataFrame(rows).write_parquet(path)


def write_workbook(path, rows):
    pl.DataFrame(rows).write_excel(path)


def write_lines(path, rows):
    path.write_text("".join(row["text"] + "\n" for row in rows))


def texts_in(path):
    return {event.text for event in PostReader(path) if isinstance(event, Post)}


@pytest.mark.parametrize(
    ("given_text", "expected"),
    [
        ("R&amp;D &amp; tea", "R&D & tea"),
        ("&lt;3 &gt; &quot;caf&eacute;&quot; &Eacute;", '<3 > "café" É'),
        ("it&#39;s &#x27;&#X27; &#55357;&#56832;", "it's '' 😀"),
        ("&amp;lt; &amp;amp; &#38;lt;", "&lt; &amp; &lt;"),
        (f"&#0; &#55357; &#{'9' * 5000};", "\ufffd \ufffd \ufffd"),
    ],
    ids=lambda text: text[:20],
)
def test_complete_entities_are_decoded_once(given_text, expected):
    assert unescape(given_text) == expected


@pytest.mark.parametrize(
    "text", ["x.example/?a=1&copy=2&reg=3;", "Q&A; AT&T; &notit;", "&amp &#39 &; &#; &#x; &"]
)
def test_anything_else_stays(text):
    assert unescape(text) == text


@given(st.lists(st.sampled_from([*"&;#<'a1 ", "amp", "lt", "&amp;"])).map("".join))
def test_decoding_undoes_escaping(text):
    assert unescape(html.escape(text)) == text


@pytest.mark.parametrize(
    ("write", "name", "count"),
    [
        (write_jsonl, "t.jsonl", 20_000),  # Enough for the fast path.
        (write_csv, "t.csv", 2),
        (write_parquet, "t.parquet", 2),
        (write_workbook, "t.xlsx", 2),
        (write_lines, "t.txt", 2),
    ],
)
def test_every_flat_format_is_decoded(tmp_path, write, name, count):
    rows = [{"id": str(n), "time": NOON.isoformat(), "text": ESCAPED} for n in range(count)]
    write(tmp_path / name, rows)
    assert texts_in(tmp_path / name) == {WRITTEN}


@pytest.mark.parametrize(
    "record",
    [
        {"text": ESCAPED, "feed": "tweets"},
        {"id_str": "1", "text": ESCAPED, "user": {}},
        {"id": "1", "subreddit": "x", "created_utc": 1901448000, "title": ESCAPED},
        {"id": "1", "uri": "u", "account": {"acct": "ana"}, "content": f"<p>{ESCAPED}</p>"},
        {"uri": "at://a", "author": {"handle": "ana"}, "record": {"text": WRITTEN}},
        record_row(Post("1", WRITTEN)),
    ],
    ids=["flat", "twitter", "reddit", "mastodon", "bluesky", "recorded"],
)
def test_a_file_and_a_feed_decode_only_what_is_escaped(tmp_path, record):
    write_jsonl(path := tmp_path / "in.jsonl", [record])
    assert (
        texts_in(path) == {post.text for post in MessageParser("feed").events(record)} == {WRITTEN}
    )


@pytest.mark.parametrize("write", [write_jsonl, write_csv, write_parquet])
def test_a_recording_is_not_decoded_again(tmp_path, write):
    events = [Post("1", WRITTEN, NOON), Deletion("0", NOON)]
    write(path := tmp_path / "recording", list(map(record_row, events)))
    assert texts_in(path) == {WRITTEN}


def test_rss_is_not_decoded_again(tmp_path):
    item = f"<item><description><![CDATA[<p>{ESCAPED}</p>]]></description></item>"
    (path := tmp_path / "feed.xml").write_text(
        f"<rss version='2.0'><channel>{item}</channel></rss>"
    )
    assert texts_in(path) == {WRITTEN}


def test_direction_marks_are_printed_as_nothing():
    assert printable("via \u2066@ana\u2069 \u202eon\u202c\x1b[2J") == "via @ana on\ufffd[2J"


def write_posts(path, texts):
    rows = [{"id": str(number), "text": text} for number, text in enumerate(texts, 10)]
    if path.suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(path)
    elif path.suffix == ".csv":
        pl.DataFrame(rows).write_csv(path)
    elif path.suffix == ".txt":
        path.write_text("\n".join(texts))
    elif path.suffix == ".ndjson":
        tweets = ({"id_str": r["id"], "text": r["text"], "user": {"id_str": "1"}} for r in rows)
        path.write_text("\n".join(map(json.dumps, tweets)))
    else:
        lines = "\n".join(map(json.dumps, rows))
        path.write_text(lines if path.suffix == ".jsonl" else json.dumps(rows, indent=1))
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "json", "ndjson", "csv", "txt", "parquet"])
def test_a_text_of_over_a_million_characters_is_a_bad_record(tmp_path, caplog, suffix):
    longest = "A ferry is aground. " * 49_999 + "And that is all now."
    kept = ["The first of them", "The second of them", longest, "The last of them"]
    reader = PostReader(write_posts(tmp_path / f"a.{suffix}", [*kept[:3], f"{longest}!", kept[3]]))
    assert [post.text for post in reader] == kept
    assert reader.bad_records == 1
    assert "skipped, because its text has over 1,000,000 characters." in caplog.text


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "txt", "parquet"])
def test_a_huge_text_is_skipped_without_being_decoded(tmp_path, monkeypatch, suffix, block_bytes):
    monkeypatch.setattr(PostFormat, "max_chunk_bytes", block_bytes)
    monkeypatch.setattr(oversized, "_MAX_VALUE_BYTES", 1000)  # So decoding would make it a post.
    kept = ["The first of them", 'The "second" of them \\', "The last of them"]
    reader = PostReader(write_posts(tmp_path / f"a.{suffix}", [*kept[:2], 'a " ' * 300, kept[2]]))
    assert [post.text for post in reader] == kept
    assert reader.bad_records == 1
