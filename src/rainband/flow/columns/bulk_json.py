"""Parses JSON lines in bulk.

Polars' reader makes text of numbers, ignores unknown fields, keeps the first of two equal keys and
garbles lone surrogates. So it gets only the lines that match a pattern with no such surprises,
which is made from a sample of the lines.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from rainband.flow.columns.bulk import BulkDecoder, RegularRows, read_matching
from rainband.flow.columns.scanning.templates import Field, Template, declared_time, is_scanned
from rainband.flow.columns.schemas import SchemaLearner
from rainband.flow.columns.state import dump_schema
from rainband.flow.columns.values import NULL, MisfitError, type_for
from rainband.flow.columns.widening import field_types, frame_of, instance, nulls
from rainband.flow.lines import Lines

_SAMPLE_LINES, _SAMPLE_BYTES = 48, 32 << 10
_MAX_PATTERN_CHARACTERS = 30_000
"""About 200 fields. Polars matches a longer pattern far more slowly than records are parsed."""

_LETTER = r'[^"\\\x00-\x1f]'
_HEX = "[0-9a-fA-F]"
_ESCAPE = (
    rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}'
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
_SCALARS: dict[Any, str] = {
    pl.Null: "null",
    pl.Boolean: "true|false",
    pl.Int64: "0|-?[1-9][0-9]{0,17}|[1-8][0-9]{18}",
    # An integer must be short enough to be exact as a float.
    pl.Float64: r"0|-?[1-9][0-9]{0,14}"
    r"|-?(?:0|[1-9][0-9]{0,16})(?:\.[0-9]+(?:[eE][+-]?[0-9]{1,2})?|[eE][+-]?[0-9]{1,2})",
    pl.String: f'"(?:{_LETTER}|{_ESCAPE})*"',
}


class JsonDecoder(BulkDecoder):
    def _template(self) -> Template | None:
        lines, objects, dtype = self._sampled
        if not isinstance(dtype, pl.Struct) or not dtype.fields:
            return None
        types, space, fields = field_types(dtype), " " * ('": ' in lines[0]), list[Field]()
        for name in objects[0]:
            if not is_scanned(dtype := types.get(name, NULL)):
                return None
            prefix = f"{f',{space}' if fields else '{'}{msgspec.json.encode(name).decode()}:{space}"
            if dtype == pl.String and self._is_wanted(name):
                dtype = declared_time(name, self._declared) or dtype
            fields.append(Field(name, prefix.encode(), dtype, self._is_wanted(name)))
        return Template(fields, b"}") if fields else None

    @cached_property
    def _sampled(self) -> tuple[list[str], list[dict[str, Any]], pl.DataType]:
        """Some lines, their objects, and the type of those."""
        lines, objects = _sample(self._text.content)
        dtype: pl.DataType = NULL
        for value in objects:
            with suppress(MisfitError):
                dtype = type_for(value, dtype)
        return lines, objects, dtype

    def _parse_regular(self) -> RegularRows | None:
        _, objects, dtype = self._sampled
        if not (isinstance(dtype, pl.Struct) and dtype.fields):
            return None
        types = field_types(dtype)
        wanted = {name: dtype for name, dtype in types.items() if self._is_wanted(name)}
        pattern, read = _pattern(dtype, objects), partial(_read_objects, wanted or types)
        if len(pattern) > _MAX_PATTERN_CHARACTERS:
            return None
        if not (regular := read_matching(self._text, pattern, read)):
            return None
        # A column of nulls has only the type that the sample suggested, which no record taught.
        height = len(regular.frame)
        filled = {c.name: c for c in regular.frame if c.name in wanted and c.null_count() < height}
        columns = [filled[name] if name in filled else nulls(name, NULL, height) for name in types]
        return regular._replace(frame=frame_of(columns))


def json_head_types(head: Lines, declared: Any, columns: frozenset[str] | None) -> bytes:
    """Return the types that the records at the start of a file teach."""
    learner = SchemaLearner(declared)
    learner.columns = columns
    frame, _ = learner.conform([value for _, _, value in head.parse(None, [])])
    return dump_schema(learner.schema if len(frame) else {})


def _read_objects(types: dict[str, pl.DataType], content: bytes) -> pl.DataFrame:
    return pl.read_ndjson(content, schema=types)


def _sample(content: bytes) -> tuple[list[str], list[dict[str, Any]]]:
    """Return lines from all over the content, and their objects, the commonest shape first."""
    found: list[tuple[tuple[object, ...], str, dict[str, Any]]] = []
    size = 0
    for part in range(_SAMPLE_LINES):
        # An odd stride visits every part, and spreads the lines even if few are taken.
        begin = content.rfind(b"\n", 0, len(content) * (part * 29 % _SAMPLE_LINES) // _SAMPLE_LINES)
        end = content.find(b"\n", begin + 1)
        line = content[begin + 1 : None if end < 0 else end].rstrip(b"\r")
        with suppress(ValueError, RecursionError):
            if type(value := msgspec.json.decode(line)) is dict:
                found.append(((*value, *map(type, value.values())), line.decode(), value))
        if (size := size + len(line)) > _SAMPLE_BYTES:
            break
    counts = Counter(shape for shape, _, _ in found)
    found.sort(key=lambda item: -counts[item[0]])
    # Flat objects of one shape all teach the same types.
    distinct = {
        line if dict in shape or list in shape else shape: value for shape, line, value in found
    }
    return [line for _, line, _ in found], list(distinct.values())


def _pattern(dtype: pl.DataType, samples: list[Any]) -> str:
    """Return a pattern for values of this type, with their keys in the order of the samples.

    The pattern is lax about commas, since Polars checks the syntax.
    """
    if isinstance(dtype, pl.List):
        items = list(chain.from_iterable(value for value in samples if type(value) is list))
        return rf"\[ *(?:(?:null|{_pattern(instance(dtype.inner), items)})(?:, *| *))*\]"
    if isinstance(dtype, pl.Struct):
        objects, types = [value for value in samples if type(value) is dict], field_types(dtype)
        members = (
            f"(?:{_escaped(msgspec.json.encode(name).decode())} *: *"
            f"(?:null|{_pattern(types[name], [value.get(name) for value in objects])}) *(?:, *)?)?"
            for name in _key_order(objects)
            if name in types
        )
        return rf"\{{ *{''.join(members)}\}}"
    return _SCALARS.get(type(dtype), "null")


def _key_order(objects: Iterable[dict[str, Any]]) -> list[str]:
    """Return all the keys. One that some objects lack comes after the key that it followed."""
    order: list[str] = []
    for keys in dict.fromkeys(map(tuple, objects)):
        position = 0
        for key in keys:
            if key not in order:
                order.insert(position, key)
            position = order.index(key) + 1
    return order


def _escaped(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
