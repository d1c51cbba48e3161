import csv
import random
import re
from itertools import pairwise

import polars as pl
import pytest

from rainband import Flow
from rainband.connectors import read_csv, read_values, write_csv, write_list


def copy(source, sink):
    flow = Flow("copy")
    flow.read(source).write(sink)
    flow.run()


@pytest.mark.parametrize("alphabet", ["a1 '=+-@", "a1 '=+-@\t\n,\"\\\u2003"])
def test_text_comes_back_as_it_was_written_and_is_no_formula(tmp_path, alphabet):
    draw = random.Random(1)
    texts = ["".join(draw.choices(alphabet, k=draw.randint(1, 4))) for _ in range(600)]
    rows = [{"=a": first, "b": second} for first, second in pairwise(texts)]
    copy(read_values(rows), write_csv(path := tmp_path / "rows.csv"))
    copy(read_values(pl.DataFrame(rows)), write_csv(tmp_path / "frame.csv"))
    assert path.read_bytes() == (tmp_path / "frame.csv").read_bytes()
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(re.match(r"\s*[-=+@].*a", c) for row in csv.reader(file) for c in row)
    for schema in (None, {"=a": str, "b": str}):
        copy(read_csv(path, schema=schema), write_list(found := []))
        assert found == rows
