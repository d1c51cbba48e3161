import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from rainband import Flow, UsageError
from rainband.connectors import Reading, read_csv, read_jsonl, read_lines, read_parquet, write_list
from rainband.connectors.files.formats import Format, Layout
from rainband.connectors.files.reading.source import FileSource
from tests.connectors.files.harness import read


@pytest.fixture(params=[1, 1000], ids=["singly", "in-bulk"])
def parse(request, tmp_path):
    def parse(reader, content, name="input", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(reader(tmp_path / name, **options), length=request.param)

    return parse


def test_importing_loads_nothing_heavy():
    code = "import sys, rainband.connectors.feeds.specs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"polars", "redis", "confluent_kafka", "numpy", "asyncio"} & set(loaded)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_lines_end_only_at_feeds_and_returns(parse, pack):
    content = "\ufeff\na\r\n\nb\rc\u2028d\x0ce\x85\r\r\nlast".encode()
    assert parse(read_lines, pack(content)).records == [
        "",
        "a",
        "",
        "b",
        "c\u2028d\x0ce\x85",
        "",
        "last",
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "shift_jis"])
def test_another_encoding_can_be_named(parse, encoding):
    assert parse(read_lines, "1°\n2°\n".encode(encoding), encoding=encoding).records == ["1°", "2°"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Jürgen paid £5 in Málaga", "cp1252"),
        ("Привет, как дела сегодня", "cp1251"),
        ("rain \N{CLOUD WITH RAIN}", "utf-16"),
        ("plain text", "utf-16-le"),
        ("plain text", "utf-16-be"),
    ],
)
def test_an_encoding_need_not_be_named(parse, pack, text, encoding):
    assert parse(read_lines, pack(f"a\n{text}\n".encode(encoding))).records == ["a", text]


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_first_accent_may_come_late_and_in_a_later_run(tmp_path, encoding, follow, caplog):
    records, position, lines = [], None, []
    for more in (["x" * 99] * 4000, ["y" * 99] * 4000 + ["café crème", "z"], ["Köln"]):
        lines += more
        (path := tmp_path / "a").write_bytes("\n".join([*lines, ""]).encode(encoding))
        run = read(read_lines(path, follow=follow), position, length=10**6)
        records, position = records + run.records, run.position
    assert records == lines
    assert caplog.text.count("read as cp1252") == (encoding == "cp1252")


def test_a_damaged_byte_does_not_change_the_encoding(parse):
    result = parse(read_lines, b"caf\xc3\n" + "café\n".encode())
    assert (result.records, len(result.rejected)) == (["café"], 1)


def test_utf_8_loads_no_detector(tmp_path):
    (path := tmp_path / "a").write_text("café\n", encoding="utf-8")
    code = (
        "import sys; from rainband.connectors import Reading, read_lines;"
        "list(read_lines(sys.argv[1]).read(Reading())); sys.exit('chardet' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_undecodable_line_is_rejected_with_its_location(parse, encoding):
    result = parse(read_lines, b"a\r\nb\x81\r\nc\r\n", encoding=encoding)
    assert result.records == ["a", "c"]
    [(_, reason)] = result.rejected
    assert "input:2: it is not text" in reason


def test_a_truncated_compressed_file_is_read_and_the_damage_rejected_once(tmp_path):
    lines = [str(number) for number in range(200_000)]
    whole = gzip.compress("\n".join(lines).encode())
    (path := tmp_path / "cut.gz").write_bytes(whole[: len(whole) // 2])
    first = read(read_lines(path))
    assert "cut.gz is cut short" in first.rejected[0][1]
    assert read(read_lines(path), first.position).rejected == []
    path.write_bytes(whole)
    assert first.records
    assert first.records + read(read_lines(path), first.position).records == lines


@pytest.mark.parametrize(
    ("reader", "content", "advice"),
    [
        (read_csv, b"PK\x03\x04", "workbook"),
        (read_jsonl, b"PAR1\x15\0", "read_parquet"),
        (read_parquet, b"a,b\n", "not Parquet"),
    ],
)
def test_the_wrong_kind_of_file_is_refused(parse, reader, content, advice):
    with pytest.raises(UsageError, match=advice):
        parse(reader, content)


@pytest.mark.parametrize("reader", [read_lines, read_csv, read_jsonl])
def test_an_empty_file_has_no_records(parse, reader):
    assert parse(reader, "").records == []


@pytest.mark.parametrize(
    "content",
    [
        "land,n\nNA,1\nNULL,\n",
        "\ufeffland;n\r\nNA;1\r\n;\r\n\r\nNULL;",
        "land\tn\rNA\t1\rNULL\r",
        'Lands,\n\n"land", "n"\n"NA", "1"\nNULL,""\n',
        "Lands, by number\nland|n|\nNA|1|\nNULL||\n",
        "sep=;\nland;n\nNA;1\nNULL;\n",
        "land,n\nNA,1\n\ufeffland,n\nNULL,\n",
    ],
)
def test_tables_are_read_as_people_save_them(parse, content):
    result = parse(read_csv, content)
    assert result.records == [{"land": "NA", "n": "1"}, {"land": "NULL", "n": ""}]
    assert result.rejected == []


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("name\nname\nb, c\nd\n", {}, [{"name": "name"}, {"name": "b, c"}, {"name": "d"}]),
        (",a,a\n0,1,2\n", {}, [{"column_1": "0", "a": "1", "a_3": "2"}]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {}, [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        ('"a\nb",c\n1,2\n', {}, [{"a b": "1", "c": "2"}]),
        ("1 2\n", {"separator": " ", "columns": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ("a,b\n", {}, []),
    ],
)
def test_awkward_headers(parse, content, options, expected):
    assert parse(read_csv, content, **options).records == expected


def test_a_bad_row_spoils_no_other(parse):
    result = parse(
        read_csv, b'a,b\n1,"x\n2,y\n3,y,z\n4,\xff\n5,"p\nq"\n6,5" wide\n', encoding="utf-8"
    )
    assert [row["b"] for row in result.records] == ["y", "p\nq", '5" wide']
    assert [reason.split(":")[1] for _, reason in result.rejected] == ["2", "4", "5"]
    assert result.rejected[1][0] == "3,y,z"


CELLS = st.text('ab,;"\né', min_size=1, max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.integers(1, 5))
def test_whatever_python_writes_as_csv_is_read_back(tmp_path_factory, rows, length):
    csv.writer(text := io.StringIO()).writerows([("one", "two"), *rows])
    (path := tmp_path_factory.mktemp("csv") / "table").write_bytes(text.getvalue().encode())
    records = read(read_csv(path), length=length).records
    assert [tuple(record.values()) for record in records] == rows


def as_spark_writes(cell):
    escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"' if set(cell) & set(',"\n') else cell


def test_quotes_may_be_escaped_with_backslashes(parse):
    texts = ['say "a, b", c', 'a 5"', "C:\\x", '"p\\q"\nand "r"', 'b "c", d, "e", f', "x, y"]
    content = "".join(f"{as_spark_writes(text)},n\n" for text in ["text", *texts])
    result = parse(read_csv, content)
    assert ([row["text"] for row in result.records], result.rejected) == (texts, [])


@pytest.mark.parametrize("length", [1, 1000])
@pytest.mark.parametrize("schema", [None, {"id": str}])
def test_a_file_from_spark_has_its_escapes_in_every_row(tmp_path, caplog, schema, length):
    texts = ["a, C:\\x", 'say "b"', "c,\\", "\\\\d", "\\\\e, f", 'g",h\ni', 'j\\"\nk', "l,\\"]
    rows = "".join(f"{number},{as_spark_writes(text)}\n" for number, text in enumerate(texts))
    (path := tmp_path / "rows.csv").write_text(f"id,text\n{rows}")
    flow, found = Flow("cells"), []
    flow.read(read_csv(path, schema=schema)).write(write_list(found))
    flow.run(config={"rainband.batch.size": length})
    assert ([row["text"] for row in found], caplog.messages) == (texts, [])


@pytest.mark.parametrize(
    ("cell", "warnings"), [("plain", 1), ('"a ""b"""', 0), ('"C:\\x"', 0), ('"C:\\"', 0)]
)
def test_two_backslashes_are_standard_and_any_doubt_is_named(parse, caplog, cell, warnings):
    records = parse(read_csv, f'id,text\n1,"a,\\\\b"\n2,{cell}\n3,"a,\\\\b"\n').records
    assert [row["text"] for row in records[::2]] == ["a,\\\\b"] * 2
    assert sum("If Spark wrote it" in message for message in caplog.messages) == warnings


def test_a_backslash_before_a_closing_quote_is_text(parse):
    records = parse(read_csv, 'a,b\n"C:\\","x\\""y"\n"D:\\",z\n').records
    assert records == [{"a": "C:\\", "b": 'x\\"y'}, {"a": "D:\\", "b": "z"}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("title", ["", "Genes\n"])
def test_a_header_may_be_very_wide(parse, pack, title):
    names = [f"gene_{number:06}" for number in range(6000)]
    content = title + "".join(",".join(row) + "\n" for row in (names, "1" * 6000, "2" * 6000))
    records = parse(read_csv, pack(content.encode())).records
    assert records == [dict.fromkeys(names, "1"), dict.fromkeys(names, "2")]


@pytest.mark.parametrize(
    ("reader", "start", "piece", "count", "limit"),
    [
        (read_csv, b"", b"a" * 999 + b",", 4200, "begins with a line of over 4 MiB"),
        (read_csv, b"a,b\n1,2\n" * 9000, b",", 11_000_000, "10,000,000 values"),
        (read_jsonl, b'{"a":[', b"0,", 11_000_000, "10,000,000 values"),
        (read_jsonl, b'{"a":[', b"{},", 3_400_000, "10,000,000 values"),
    ],
    ids=["header", "cells", "items", "objects"],
)
def test_what_is_too_large_to_parse_is_refused(tmp_path, reader, start, piece, count, limit):
    (path := tmp_path / "input").write_bytes(start + piece * count + b"\n")
    with pytest.raises(UsageError, match=limit):
        read(reader(path))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_hole_that_a_truncation_leaves_is_passed_over(tmp_path, pack):
    (path := tmp_path / "log").write_bytes(pack(content := bytes(200_000) + b'{"n":1}\n'))
    first = read(read_jsonl(path))
    path.write_bytes(pack(content + b'{"n":2}\n'))
    assert first.records + read(first.source, first.position).records == [{"n": 1}, {"n": 2}]


def test_json_values_may_be_joined_on_any_line(parse):
    result = parse(read_jsonl, '{"n":1}\n{"n":2}{"n":3} {"n":4}\n{"n":5}{"n":\n')
    assert result.records == [{"n": n} for n in range(1, 6)]
    assert len(result.rejected) == 1


def test_a_sheet_can_be_named(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        for name in ("May", "June"):
            book.add_worksheet(name).write_column(0, 0, ["month", name])
    june = read(read_csv(path, sheet="june"))
    assert june.records == [{"month": "June"}]
    for sheet, position, advice in [
        (None, None, "--sheet"),
        ("July", None, r"no sheet 'July' among \['May', 'June'\]"),
        ("May", june.position, "another sheet"),
    ]:
        with pytest.raises(UsageError, match=advice):
            read(read_csv(path, sheet=sheet), position)


def test_a_bad_line_of_json_spoils_no_other(parse):
    result = parse(read_jsonl, '[1]\n\n{"a":\n2}\n"b"\n')
    assert result.records == [[1], "b"]
    assert [record for record, _ in result.rejected] == ['{"a":', "2}"]
    assert result.rejected[0][1].endswith("input:3: it is not valid JSON")


@pytest.mark.parametrize("depth", [201, 700])
def test_json_that_is_too_deep_to_be_saved_is_rejected(parse, depth):
    result = parse(read_jsonl, "\n".join('{"a":' * n + "1" + "}" * n for n in (1, depth, 200)))
    assert len(result.records) == 2
    ((_, reason),) = result.rejected
    assert reason.endswith("input:2: it is nested over 200 deep")


OBJECTS = [{"a": '}"{', "b": [{"c": 1}]}, {"a": None}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(OBJECTS) + "\n",
        json.dumps(OBJECTS, indent=2),
        "".join(map(json.dumps, OBJECTS)),
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    ],
)
def test_json_objects_need_not_be_one_to_a_line(parse, content):
    result = parse(read_jsonl, content, "input.json")
    assert (result.records, result.rejected) == (OBJECTS, [])


@pytest.mark.parametrize("sound", [1, 10_000])
def test_objects_that_never_close_are_refused(parse, sound):
    with pytest.raises(UsageError, match=r"input.json has objects nested over 1,000 deep"):
        parse(read_jsonl, "[" + '{"a": 1},\n' * sound + "{" * 10**6, "input.json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_keeps_its_types(parse, pack):
    rows = [{"day": date(2024, 5, n), "tags": ["x"] * n} for n in (1, 2, 3)]
    pl.DataFrame(rows).write_parquet(content := io.BytesIO())
    assert parse(read_parquet, pack(content.getvalue())).records == rows
    assert "cut short" in parse(read_parquet, pack(content.getvalue()[:-9])).rejected[0][1]


def test_chunks_are_bounded_in_bytes_unless_one_record_is_larger(tmp_path):
    (path := tmp_path / "input").write_text("short\n" * 200_000 + "x" * 600_000)
    sizes = [chunk.size_bytes for chunk in read_lines(path).read(Reading(length=10**9))]
    assert sum(sizes) == path.stat().st_size
    assert max(sizes[:-1]) <= 256 << 10


def test_a_custom_format_can_take_large_blocks(tmp_path):
    class Pairs(Format):
        max_chunk_bytes = 1 << 20

        def inspect(self, head):
            return Layout("pairs", separator=chr(head.content[1]))

        def decode(self, block, reject):
            reject(None, block.place(0))
            return pl.read_csv(block.content, separator=block.layout.separator, has_header=False)

    (path := tmp_path / "input").write_text(f"1 {'x' * 1021}\n" * 1500)
    result = read(FileSource([path], Pairs()), length=10**6)
    assert len(result.records) == 1500
    assert [place for _, place in result.rejected] == [
        f"{path}:1",
        f"{path}, line 1 from byte {1 << 20}",
    ]


@pytest.mark.parametrize("length", [1, 1000])
@pytest.mark.parametrize("schema", [None, {"id": str}])
@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('1,"one\r\ntwo\rthree"\r\n2,x\r\n', ["one\r\ntwo\rthree", "x"]),
        ('1,"she said \\"\nyes\\" twice"\n2,x\n', ['she said "\nyes" twice', "x"]),
        ('1,"a 5\\"\n\nnail"\n2,x\n', ['a 5"\n\nnail', "x"]),
        ('1,"C:\\"\n2,x\n3,"\ny"\n4,"D:\\"\n', ["C:\\", "x", "\ny", "D:\\"]),
        ("1,x\n2,y\n```\n", ["x", "y"]),
    ],
    ids=["line ends", "Spark", "Spark's only quote", "backslashes", "Markdown"],
)
def test_a_cell_keeps_its_text(tmp_path, rows, texts, schema, length):
    (path := tmp_path / "rows.csv").write_bytes(f"id,text\n0,first\n{rows}".encode())
    flow, found = Flow("cells"), []
    flow.read(read_csv(path, schema=schema)).write(write_list(found))
    flow.run(config={"rainband.batch.size": length})
    assert [row["text"] for row in found] == ["first", *texts]


def test_a_quoted_cell_that_is_too_long_is_not_read_with_its_quotes(tmp_path):
    csv.field_size_limit(2**20)  # It is global, and a library may have raised it.
    (path := tmp_path / "input").write_text(f'a,b\n1,2\n"{"x" * (2**20 + 1)}",3\n4,5\n')
    assert read(read_csv(path)).records == [{"a": "1", "b": "2"}, {"a": "4", "b": "5"}]
