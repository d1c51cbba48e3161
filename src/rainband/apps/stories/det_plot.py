"""Draws a detection error trade-off (DET) curve. Both axes are on the normal deviate scale."""

from statistics import NormalDist

import numpy as np

from rainband.apps.stories.evaluation import Curve
from rainband.apps.stories.support.kernels import Floats

_TICKS = (0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99)
_DEVIATES = np.array([NormalDist().inv_cdf(rate) for rate in _TICKS])
_COLUMNS, _ROWS = 56, 18


def as_text(curve: Curve) -> str:
    """For a terminal. X marks the least cost."""
    columns = np.rint(_position(curve.false_alarms) * (_COLUMNS - 1)).astype(int)
    rows = np.rint(_position(curve.misses) * (_ROWS - 1)).astype(int)
    grid = np.full((_ROWS, _COLUMNS), " ")
    grid[rows, columns] = "*"
    grid[rows[curve.costs.argmin()], columns[curve.costs.argmin()]] = "X"
    ticks = list(zip(_position(np.array(_TICKS)), map(_percent, _TICKS), strict=True))
    left = {round(place * (_ROWS - 1)): label for place, label in ticks}
    lines = [f"{left.get(row, ''):>6} |{''.join(grid[row])}" for row in reversed(range(_ROWS))]
    bottom = ""
    for place, label in ticks:
        bottom = bottom.ljust(7 + round(place * (_COLUMNS - 1))) + label
    axis = [f"{'+':>8}{'-' * _COLUMNS}", bottom, "false alarms".rjust(8 + _COLUMNS)]
    return "\n".join(line.rstrip() for line in ["misses", *lines, *axis])


def as_svg(curve: Curve) -> str:
    xs, ys = 70 + 400 * _position(curve.false_alarms), 440 - 400 * _position(curve.misses)
    points = " ".join(dict.fromkeys(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)))
    grid = "".join(
        f'<path d="M{70 + at:.1f} 40v400M70 {440 - at:.1f}h400" stroke="#ddd"/>'
        f'<text x="{70 + at:.1f}" y="458">{_percent(rate)}</text>'
        f'<text x="48" y="{444 - at:.1f}">{_percent(rate)}</text>\n'
        for at, rate in zip(400 * _position(np.array(_TICKS)), _TICKS, strict=True)
    )
    best = curve.costs.argmin()
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 500 500" font-family="sans-serif"
 font-size="12" text-anchor="middle">
<rect width="500" height="500" fill="white"/>
{grid}<polyline points="{points}" fill="none" stroke="#1c5fa8" stroke-width="2"/>
<circle cx="{xs[best]:.1f}" cy="{ys[best]:.1f}" r="5" fill="#c8401e"/>
<text x="270" y="24" font-size="15">DET curve: least cost {curve.costs[best]:.3f}</text>
<text x="270" y="484">False alarms</text>
<text transform="translate(18 240) rotate(-90)">Misses</text>
</svg>
"""


def _position(rates: Floats) -> Floats:
    """From 0 to 1 along an axis."""
    deviates = np.array(list(map(NormalDist().inv_cdf, np.clip(rates, _TICKS[0], _TICKS[-1]))))
    return np.asarray((deviates - _DEVIATES[0]) / np.ptp(_DEVIATES))


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"
