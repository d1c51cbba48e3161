"""Blocks that are parsed in bulk give what the record parsers give."""

import csv
import io
import json
from random import Random

import pytest

from rainband.apps.campaigns import Columns, read_impressions, sources
from rainband.connectors import Reading

USUAL = {"cookie": "ann", "campaign": 7, "product": "a, b", "click": True, "time": 1709553600}
ODD = ["", " x\n", 'a "b"', "no", "time", "'=1", 7.0, 10**30, None, False, {"id": 1}, [1]]


def outcome(path):
    source, rejected = read_impressions(path, columns=Columns(is_timed=True)), []
    frames = [
        source.decode(chunk.records, lambda record, _: rejected.append(record))
        for chunk in source.read(Reading(length=6))
        if chunk.records
    ]
    return [row for frame in frames for row in frame.rows()], rejected


@pytest.mark.parametrize("name", ["ads.csv", "ads.jsonl", "ads.json"])
def test_quoted_csv_and_flat_json(tmp_path, monkeypatch, name):
    rng, table = Random(1), io.StringIO()
    rows = [USUAL] * 6 + [USUAL | {key: value} for key in USUAL for value in ODD]
    rows = [some for row in rows for some in [row, *[USUAL] * rng.randrange(6)]]
    csv.writer(table).writerows([USUAL, *map(dict.values, rows), [""] * 5, USUAL])
    contents = {"ads.csv": table.getvalue(), "ads.json": json.dumps(rows)}
    lines = "\n".join(map(json.dumps, rows))
    (path := tmp_path / name).write_bytes(contents.get(name, lines).encode())
    in_bulk = outcome(path)
    for parser in ("_read_quoted", "_read_flat_json"):
        monkeypatch.setattr(sources, parser, lambda *_: None)
    assert in_bulk == outcome(path)


def test_a_source_of_files_reports_its_progress(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"{name} spring tea 1\n" * 10)
    source = read_impressions(tmp_path / "*")
    done = [source.metrics()["bytes read"] for _ in source.read(Reading(length=5))]
    assert (done, source.metrics()["bytes"]) == ([75, 150, 225, 300], 300)


def test_a_very_wide_table_is_not_given_to_polars(tmp_path, monkeypatch):
    rows = [[*USUAL, *map("c{}".format, range(2000))], [*USUAL.values(), *[1] * 2000]]
    with (path := tmp_path / "wide.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    monkeypatch.setattr("polars.read_csv", lambda *_, **__: pytest.fail("It may exhaust memory."))
    ((impression,), rejected) = outcome(path)
    assert (impression[:3], rejected) == (("ann", "7", "a, b"), [])
