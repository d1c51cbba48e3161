"""Large blocks are parsed in bulk, and small ones record by record. The two must always agree."""

import json
import math
import os
import random
import re
import sys
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rainband import Flow
from rainband.connectors import read_csv, read_jsonl, read_kafka
from rainband.flow.columns import bulk as bulk_module
from rainband.flow.columns.schemas import SchemaLearner
from tests.connectors.files.harness import read
from tests.connectors.typed import decode_typed, read_typed

SEEDS = range(int(os.environ.get("SEEDS", "8")))
LINES = 1000
DECLARED = {
    "time": [pl.Datetime("ms", "UTC"), pl.Datetime("ns", "Europe/Berlin"), pl.Datetime("us"), str],
    "integer": [pl.Int16, pl.Float64, pl.Decimal(12, 2), str],
    "float": [pl.Float32, pl.Decimal(12, 2), int],
    "flag": [bool],
    "word": [pl.Enum(["a", "b"]), pl.Categorical],
    "nested": [pl.Struct({"x": pl.Float64, "tags": pl.List(pl.String)})],
}
VALUES = {
    "integer": lambda rng: rng.choice([0, -7, rng.randrange(10**4)]),
    "id": lambda rng: rng.randrange(2**53, 2**62),
    "float": lambda rng: rng.choice([rng.randrange(900) / 4, rng.random(), 3]),
    "flag": lambda rng: rng.random() < 0.5,
    "word": lambda rng: rng.choice(["a", "b", "null", "größe", "}"]),
    "text": lambda rng: rng.choice(["one, two", 'say "hi"', "😀\\", "", "a\nb", "plain words"]),
    "time": lambda rng: f"2024-03-31T0{rng.randrange(5)}:30:{rng.randrange(60):02}.250Z",
    "sparse": lambda rng: rng.choice([None] * 200 + [5]),
    "nested": lambda rng: {"x": rng.randrange(9), "tags": ["a"] * rng.randrange(3)},
    "list": lambda rng: [{"y": rng.random()}, None][: rng.randrange(3)],
}
ODD_TIMES = [
    *("2024-03-31T02:30:60.250Z", "2024-02-30T02:30:00.250Z", "2024-03-31T02:30:00.2501Z"),
    *("2024-03-31 02:30:00", "2024-03-31T02:30:00+02:00", "9999-03-31T02:30:00.250Z", "2024-03-31"),
]
ODD_JSON = [
    *("null", "true", "1.5", "-0", "-0.0", "1e3", "1E400", "01", "NaN", "1.", "+1", "tru"),
    *("9007199254740993", "9223372036854775808", "1" * 50, "0." + "1" * 40, "4.9e-324"),
    *('"7"', '"\\ud800"', '"\\u0000"', '"\t"', '"\\x"', '"a,b"', '"\udcff"', '"', "[]", "{}"),
    *('[1,"a"]', '{"x":1.5}', '{"z":1}', '{"x":1,"x":2}', '{"x":1,}', '1,"new":2', '1,"c0":2'),
    *map(json.dumps, ODD_TIMES),
]
ODD_CELLS = [
    *("", "007", "+49", "-0", "1.50", "1e3", "NaN", "NA", "TRUE", "yes", " 5", "5 ", ".5", "1_0"),
    *("9007199254740993", "9223372036854775808", "0.12345678901234567891", "١٢", "\udcff", "\0"),
    *(
        '"',
        '""',
        '"5"',
        '"a""b"',
        'a"b',
        ' "a"',
        '"a"b',
        '"a\nb"',
        '"a\r\nb"',
        "a,b",
        "\r",
        "\ufeff",
    ),
    *ODD_TIMES,
]


@pytest.fixture(autouse=True, params=[0, math.inf], ids=["scanner", "polars"])
def small_blocks_count_as_large(monkeypatch, request):
    monkeypatch.setattr(bulk_module, "MIN_SCANNED_BYTES", request.param)
    monkeypatch.setattr(bulk_module, "MIN_BULK_BYTES", 20_000)


class Table:
    """A random choice of columns, of declared types and of how often a line is dirty."""

    def __init__(self, seed, kinds):
        self.rng = rng = random.Random(seed)
        self.kinds = {f"c{n}": rng.choice(kinds) for n in range(rng.randint(1, 5))}
        self.kinds |= {"pad": "time"}
        declarable = [name for name, kind in self.kinds.items() if kind in DECLARED]
        self.schema = {
            name: rng.choice(DECLARED[self.kinds[name]])
            for name in declarable
            if rng.random() < 0.3
        }
        self.columns = rng.choice([None, None, rng.sample(list(self.kinds), rng.randrange(3))])
        self.dirt = rng.choice([0, 0.002, 0.03])
        self.line_end = rng.choice(["\n", "\n", "\r\n"])

    def is_dirty(self, number):
        return number > 10 and self.rng.random() < self.dirt

    def save(self, path, lines):
        path.write_bytes(self.line_end.join(lines).encode(errors="surrogateescape"))
        return path


def json_lines(table):
    rng, space = table.rng, table.rng.choice(["", " "])
    is_ascii, missing = rng.random() < 0.3, rng.choice([0, 0, 0.2])
    for number in range(LINES):
        members = [
            [json.dumps(name), json.dumps(VALUES[kind](rng), ensure_ascii=is_ascii)]
            for name, kind in table.kinds.items()
            if rng.random() >= missing
        ]
        if members and table.is_dirty(number):
            rng.choice(members)[1] = rng.choice(ODD_JSON)
        line = "{" + f",{space}".join(f":{space}".join(member) for member in members) + "}"
        if table.is_dirty(number):
            cut = rng.randrange(len(line))
            broken = [line[:cut], f"{line[:cut]}\n{line[cut:]}", line + line, f" {line},", "", "5"]
            line = rng.choice([*broken, f"\ufeff{line}", f"{line}\r{line}"])
        yield line


def csv_lines(table):
    rng, header = table.rng, ",".join(table.kinds)
    yield header
    for number in range(LINES):
        values = (VALUES[kind](rng) for kind in table.kinds.values())
        cells = ["" if value is None else str(value) for value in values]
        cells = ['"' + c.replace('"', '""') + '"' if set(c) & set(',"\n') else c for c in cells]
        if table.is_dirty(number):
            cells[rng.randrange(len(cells))] = rng.choice(ODD_CELLS)
        line = ",".join(cells)
        if table.is_dirty(number):
            line = rng.choice(
                [header, f"\ufeff{header}", "", ",", f"{line},", f"{line},x", cells[0]]
            )
        yield line


def assert_same(bulk, single):
    assert bulk.dead_letters == single.dead_letters
    assert_frame_equal(bulk.frame, single.frame, check_exact=True)


def without_reasons(typed):
    """A record with two misfits may be refused for either, so keep only each reason's place."""
    letters = [(record, reason.split(": ")[0]) for record, reason in typed.dead_letters]
    return typed._replace(dead_letters=letters)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kinds", [list(VALUES), list(VALUES)[:5]], ids=["any", "flat"])
def test_json_lines_in_bulk_are_as_one_by_one(tmp_path, seed, kinds):
    table = Table(seed, kinds)
    source = read_jsonl(table.save(tmp_path / "a.jsonl", json_lines(table)), schema=table.schema)
    bulk, single = (read_typed(source, length, table.columns) for length in (10**6, 50))
    assert_same(without_reasons(bulk), without_reasons(single))

    plain, learner = read(source), SchemaLearner(table.schema)
    learner.columns = None if table.columns is None else frozenset(table.columns)
    expected, refused = learner.conform(plain.records)
    assert_frame_equal(bulk.frame, expected, check_exact=True)
    assert len(bulk.dead_letters) == len(plain.rejected) + len(refused)


@pytest.mark.parametrize("seed", SEEDS)
def test_csv_in_bulk_is_as_one_by_one(tmp_path, seed):
    table = Table(seed, list(VALUES)[:8])
    path = table.save(tmp_path / "a.csv", csv_lines(table))
    source = read_csv(path, separator=",", schema=table.schema)
    bulk, single = (read_typed(source, length, table.columns) for length in (10**6, 50))
    assert_same(without_reasons(bulk), without_reasons(single))
    plain = read(source)
    assert len(bulk.frame) + len(bulk.dead_letters) == len(plain.records) + len(plain.rejected)


@pytest.mark.parametrize("seed", SEEDS)
def test_kafka_values_in_bulk_are_as_one_by_one(seed):
    table = Table(seed, list(VALUES))
    end = table.rng.choice([b"", b"\n"])
    values = [line.encode(errors="surrogateescape") + end for line in json_lines(table)]
    source = read_kafka("localhost:9092", "topic", schema=table.schema)
    bulk = decode_typed(source, [values[:20], values[20:]])
    single = decode_typed(source, (values[n : n + 20] for n in range(0, len(values), 20)))
    assert [record for record, _ in bulk.dead_letters] == [r for r, _ in single.dead_letters]
    assert_frame_equal(bulk.frame, single.frame, check_exact=True)


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.jsonl", "", '{"n":1,"word":"a"}'),
        ("a.jsonl", "", '{"n": 1, "deep": {"words": ["a, b", "\\u00e9"]}}'),
        ("a.csv", "n,word\n", "1,some words"),
        ("a.csv", "n,word\n", '1,"a, ""b"""'),
    ],
)
def test_a_bad_line_leaves_the_others_to_the_bulk_parser(tmp_path, monkeypatch, name, head, line):
    lines = [line] * 9000
    lines[7000:7002] = [line.replace("1", '"one"'), f"{line},1"]
    (path := tmp_path / name).write_text(head + "\n".join(lines) + "\n")
    conformed, conform = [], SchemaLearner.conform

    def counting(learner, values):
        conformed.append(len(values) if isinstance(values, list) else 0)
        return conform(learner, values)

    source = (read_csv if head else read_jsonl)(path)
    monkeypatch.setattr(SchemaLearner, "conform", counting)
    frame, dead_letters = read_typed(source)
    assert (len(frame), len(dead_letters)) == (8998, 2)
    assert conformed[-3:] == [1, 1, 0]


@pytest.mark.parametrize("start", ["x^", "\ufeff", "\n"])
def test_a_csv_block_may_begin_with_anything(tmp_path, start):
    (path := tmp_path / "a.csv").write_text(f"word,n\n{start}a,1\n" + "word,2\n" * 9000 + "b,x\n")
    assert_same(read_typed(read_csv(path)), read_typed(read_csv(path), 500))


def test_numbers_are_exact_in_a_declared_decimal(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"price":19.99}\n{"price":"0.10"}\n' * 3000)
    frame, _ = read_typed(read_jsonl(path, schema={"price": pl.Decimal(9, 2)}))
    assert frame["price"].sum() == Decimal("20.09") * 3000


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("usual", [5, 1.5, True, "word", "2024-02-29T02:30:00.250Z"], ids=repr)
def test_each_odd_value_among_usual_ones_is_as_by_itself(tmp_path, suffix, usual):
    numbers = ["-5", "0", "1e-7", "0.000123456789012345", "8999999999999999999", "2E+2", "-"]
    times = [
        f"2023-02-{day}:00:00{rest}"
        for day in ("28T23", "29T00", "28T24")
        for rest in ("", ".", ".5-01:30")
    ]
    if suffix == "csv":
        odd = [cell for cell in [*ODD_CELLS, *numbers, *times] if not set(cell) & set('"\r')]
        head, line, usual_text = "n,v\n", "{},{}", json.dumps(usual).strip('"')
    else:
        odd = [*ODD_JSON, *numbers, *map(json.dumps, times)]
        head, line, usual_text = "", '{{"n":{},"v":{}}}', json.dumps(usual)
    values = [usual_text] * 9000 + [v for value in odd for v in [value, *[usual_text] * 60]]
    text = head + "".join(f"{line.format(*pair)}\n" for pair in enumerate(values))
    (path := tmp_path / f"a.{suffix}").write_bytes(text.replace("\udcff", "").encode())
    # Declared, since a type that widens leaves its whole block to the tolerant parser.
    schema = {"v": pl.Datetime("ms", "UTC") if "Z" in str(usual) else type(usual)}
    source = (read_csv if head else read_jsonl)(path, schema=schema)
    assert_same(*(without_reasons(read_typed(source, length)) for length in (10**6, 300)))


def test_objects_that_share_a_line_keep_their_order(tmp_path):
    lines = [f'{{"n":{number}}}' + "\n" * (number != 7000) for number in range(9000)]
    (path := tmp_path / "a.jsonl").write_text("".join(lines))
    frame, dead_letters = read_typed(read_jsonl(path))
    assert (frame["n"].to_list(), len(dead_letters)) == (list(range(9000)), 0)


def reserved_mb():
    return int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's size from /proc.")
def test_long_texts_reserve_little_more_memory_than_they_take(tmp_path):
    texts = [f"{n}é" * (n % 200) for n in range(30_000)]
    pl.DataFrame({"text": texts}).write_ndjson(path := tmp_path / "texts.jsonl")

    def collect():
        return Flow("texts").read(read_jsonl(path)).select("text").collect()

    assert collect()["text"].to_list() == texts
    before = reserved_mb()
    held = [collect() for _ in range(4)]
    assert reserved_mb() - before < 10 * len(held) * path.stat().st_size >> 20
