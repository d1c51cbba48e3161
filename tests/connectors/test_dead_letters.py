import json
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pytest

from rainband import Flow, UsageError
from rainband.connectors import read_dead_letters, read_values, write_list

LETTERS = Path("sales.dead-letters.jsonl")


class Sale(NamedTuple):
    day: date
    price: str


SALES = [Sale(date(2024, 1, 2), price) for price in ("1", "2,5", "3", "four")]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(parse):
    flow, rows = Flow("sales"), []
    again = flow.read(read_dead_letters(LETTERS, "parse"), name="again")
    flow.read(read_values(SALES)).merge(again).map(parse, name="parse").write(write_list(rows))
    flow.run(state="state")
    return rows


def test_a_record_comes_back_as_it_was_until_it_succeeds_and_then_no_more():
    assert run(lambda sale: float(sale.price)) == [1, 3]
    LETTERS.write_text(LETTERS.read_text() * 2)
    assert run(lambda sale: float(sale.price.replace(",", "."))) == [2.5]
    assert run(lambda sale: sale) == [SALES[3]]
    assert run(lambda sale: sale) == []


def test_a_record_with_an_integer_too_long_to_print_comes_back(monkeypatch):
    huge = {"price": 10**5000, 10**5000: "key"}
    monkeypatch.setitem(globals(), "SALES", [{"price": 1}, huge])
    assert run(lambda sale: float(sale["price"])) == [1]
    assert run(lambda sale: sale == huge) == [True]


def test_dead_letters_can_be_edited_and_taken_in_any_order():
    run(lambda sale: float(sale.price))
    earlier, later = LETTERS.read_text().splitlines()
    LETTERS.write_text(later.replace('"four"', '"4"'))
    assert run(lambda sale: sale["price"]) == ["4"]
    LETTERS.write_text(f"{earlier}\r\n\r\n{later}\r\n", encoding="utf-8-sig")
    assert run(lambda sale: sale) == [SALES[1]]


def test_only_the_steps_dead_letters_are_read_also_as_storm_writes_them():
    letters = [
        {"component": step, "values": {"id": f"a-{number}", "record": number}}
        for number, step in enumerate(["other", "parse"], 1)
    ]
    LETTERS.write_text("\n".join(map(json.dumps, letters)))
    assert run(lambda record: record) == [2, *SALES]


@pytest.mark.parametrize("line", ["{", "7", '{"id": "a-9999999999", "step": "x", "record": 1}'])
def test_an_invalid_line_is_named(line):
    LETTERS.write_text(f"\n{line}")
    with pytest.raises(UsageError, match=r"jsonl:2 is not a flow's dead letter"):
        run(str)
