"""Any value as a row, a name or a number that a panel can show, of a bounded size."""

import json
import math
from itertools import islice
from numbers import Number
from typing import Any

from rainband.flow.json_data import as_json_data
from rainband.flow.results import Entry, Window

MAX_COLUMNS = 20
MAX_CELL_CHARACTERS = 200


def cells_of(row: Any) -> dict[str, Any]:
    """By column. An aggregate's value gives a column for each of its fields, if it has any."""
    data = as_json_data(row)
    if isinstance(row, Entry | Window) and isinstance(value := data["value"], dict):
        others = {name: each for name, each in data.items() if name != "value"}
        data = data if others.keys() & value.keys() else others | value
    if isinstance(row, tuple) and isinstance(data, list):
        data = {str(number): each for number, each in enumerate(data, 1)}
    fields = data.items() if isinstance(data, dict) else [("value", data)]
    return {_cell(name): _cell(each) for name, each in islice(fields, MAX_COLUMNS)}


def name_of(key: Any) -> str:
    parts = key if isinstance(key, tuple) else [key]
    return _shortened(", ".join(str(as_json_data(each)) for each in parts))


def number_of(value: Any) -> float | None:
    """None where there is none that JSON can hold."""
    if value is None or isinstance(value, int):
        return value and int(value)
    if not isinstance(value, float | Number):
        raise TypeError(f"a panel needs a number here, not {type(value).__name__}")
    number = float(value)  # type: ignore[arg-type]
    return number if math.isfinite(number) else None


def _cell(value: Any) -> Any:
    if not isinstance(value, str | list | dict):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if (short := _shortened(text)) == text else short


def _shortened(text: str) -> str:
    if len(text) > MAX_CELL_CHARACTERS:
        text = text[: MAX_CELL_CHARACTERS - 1] + "…"
    return text.encode(errors="replace").decode()
