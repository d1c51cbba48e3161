"""Valid inputs, corrupted at random, give a result or a clear error, and never a crash."""

import io
from contextlib import suppress
from random import Random

import pytest

from rainband import UsageError
from rainband.connectors import read_csv, read_jsonl
from rainband.connectors.hdfs import locate
from rainband.formats.rss import iter_feed_entries
from rainband.formats.times import TimeReader
from servers.feeds.website import item, rss
from tests.connectors.files.harness import read

JUNK = [*'",;\t\n\r\0{}[]\\:<>&.-+@/é٣', '""', "\r\n", "\ufeff", "&#", "9" * 5000, "</width>"]


def damaged(text, count):
    random = Random(1)
    for _ in range(count):
        changed = text
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(changed))
            changed = changed[:at] + random.choice(JUNK) + changed[at + random.randrange(3) :]
        yield changed


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (read_csv, 'Title\n\na;b\n"1\n2";3\n4;"5 ""x"""\n6;7\n'),
        (read_jsonl, '[{"a": "}"},\n {"b": {"c": "\\""}},\n {"d": 1}]'),
    ],
)
def test_records_do_not_depend_on_where_a_file_is_cut(tmp_path, reader, text):
    for content in damaged(text, 40):
        (path := tmp_path / "input").write_bytes(content.encode())
        singly, in_bulk = (read(reader(path), length=length) for length in (1, 1000))
        assert (singly.records, len(singly.rejected)) == (in_bulk.records, len(in_bulk.rejected))


@pytest.mark.parametrize("text", ["2030-04-03T14:00:00+02:00", "3.4.2030 12.00 CET", "1901448000"])
def test_a_time_is_plausible_or_counted(text):
    reader = TimeReader(lambda _: True)
    times = list(map(reader.read, damaged(text, 200)))
    assert all(1900 <= time.year < 2100 for time in filter(None, times))
    assert reader.unusable == times.count(None)


def test_a_flaw_in_the_last_entry_of_a_feed_spares_the_first():
    for entry in damaged(item("<b>two</b> &#55357;", "2", 1e9), 40):
        _, first = next(iter_feed_entries("feed", io.BytesIO(rss([item("one"), entry]))))
        assert first["text"] == "one"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_feed_cannot_swell_by_its_entities(encoding):
    entities = f'<!DOCTYPE rss [\n<!ENTITY long "{"x" * 1000}">\n]>\n'
    prolog = f'<?xml version="1.0" encoding="{encoding}"?>\n{entities}'
    title = f"<title>{'&long;' * 100}</title>"
    feed = f"{prolog}<rss><channel><item>{title}</item></channel></rss>"
    ((_, entry),) = iter_feed_entries("feed", io.BytesIO(feed.encode(encoding)))
    assert len(entry["text"]) < len(feed)


def test_unbalanced_quotes_cost_only_their_own_lines(tmp_path):
    (path := tmp_path / "input").write_text("a,b\n" + "1,2\n" * 60 + 'x","y\n' * 20_000 + "3,4\n")
    result = read(read_csv(path))
    assert (len(result.records), len(result.rejected)) == (61, 20_000)


def test_a_url_that_is_accepted_round_trips():
    for url in damaged("hdfs://ann@name.org:8020/a/b", 300):
        with suppress(UsageError):
            assert locate(str(place := locate(url))) == place
