"""Small SVG charts of a table's columns, which follow the reader's light or dark theme."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from benchmarks.tables import Row

_WIDTH, _MARGIN, _TOP = 640, 16, 44
_CHARACTER_WIDTH = 7
_STYLE = """\
svg { --paper: #fff; --ink: #1f2328; --grid: #d1d9e0; --first: #0969da; --second: #8c959f }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --grid: #30363d; --first: #4493f8; --second: #768390 }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }"""
_FIRST, _SECOND = "var(--first)", "var(--second)"


@dataclass(frozen=True)
class Bars:
    """A bar for each row. Rainband's are in colour, and those of its peers are grey."""

    title: str
    column: str

    def draw(self, rows: Sequence[Row]) -> str:
        left = 2 * _MARGIN + _label_width(rows)
        scale = (_WIDTH - left - 80) / max(_number(row[self.column]) for row in rows)
        marks = []
        for place, row in enumerate(rows):
            y, length = _TOP + 12 + 28 * place, scale * _number(row[self.column])
            colour = _FIRST if "rainband" in _label(row).lower() else _SECOND
            marks += [
                _text(left - 8, y, _label(row), "end"),
                f'<path d="M{left} {y}h{length:.1f}" stroke="{colour}" stroke-width="18"/>',
                _text(left + length + 6, y, row[self.column]),
            ]
        return _picture(self.title, _TOP + 28 * len(rows) + 10, marks)


@dataclass(frozen=True)
class Lines:
    """A line for a column, or for two. The rows are evenly spaced, and the scale begins at 0."""

    title: str
    columns: tuple[str] | tuple[str, str]

    def draw(self, rows: Sequence[Row]) -> str:
        series = {column: [_number(row[column]) for row in rows] for column in self.columns}
        levels = _levels(max(map(max, series.values())))
        left, right, top, bottom = 72, _WIDTH - 44, _TOP + 8, 220
        xs = [left + (right - left) * n / max(len(rows) - 1, 1) for n in range(len(rows))]

        def y(value: float) -> float:
            return bottom - (bottom - top) * value / levels[-1]

        marks = [_text(right, bottom + 42, next(iter(rows[0])), "end")]
        stride = math.ceil((_label_width(rows) + 8) * (len(rows) - 1) / (right - left)) or 1
        for x, row in list(zip(xs, rows, strict=True))[::stride]:
            marks.append(_text(x, bottom + 18, _label(row), "middle"))
        for level in levels:
            marks.append(f'<path d="M{left} {y(level):.1f}H{right}" stroke="var(--grid)"/>')
            marks.append(_text(left - 8, y(level), f"{level:,.10g}", "end"))
        for place, (column, values) in enumerate(series.items()):
            pen = f'stroke="{_SECOND}" stroke-dasharray="6 4"' if place else f'stroke="{_FIRST}"'
            points = " ".join(f"{x:.1f},{y(it):.1f}" for x, it in zip(xs, values, strict=True))
            key = left + 140 * place
            path = f"M{points}M{key} {bottom + 42}h26"
            marks.append(f'<path d="{path}" fill="none" stroke-width="2.5" {pen}/>')
            marks.append(_text(key + 32, bottom + 42, column))
        return _picture(self.title, bottom + 62, marks)


def _levels(most: float) -> list[float]:
    """Return the axis ticks: round numbers, in at most five steps from 0 to `most` or beyond."""
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= most)
    return [step * n for n in range(math.ceil(most / step) + 1)]


def _label(row: Row) -> str:
    return str(next(iter(row.values()))).replace("`", "")


def _label_width(rows: Sequence[Row]) -> int:
    return _CHARACTER_WIDTH * max(len(_label(row)) for row in rows)


def _number(cell: object) -> float:
    return float(str(cell).replace(",", "").rstrip("×%"))


def _text(x: float, y: float, content: object, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(str(content))}</text>'


def _picture(title: str, height: int, marks: Iterable[str]) -> str:
    size = f'width="{_WIDTH}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {height}">',
        f"<style>\n{_STYLE}\n</style>",
        f'<rect {size} rx="6" fill="var(--paper)"/>',
        f'<text x="{_MARGIN}" y="22" style="font-weight: 600">{escape(title)}</text>',
        *marks,
        "</svg>\n",
    ]
    return "\n".join(lines)
