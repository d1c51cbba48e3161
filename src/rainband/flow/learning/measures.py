"""River's metrics, alone, summed or rolling, as named figures."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from river import metrics, stats


def is_statistic(metric: Any) -> bool:
    return isinstance(getattr(metric, "obj", metric), stats.base.Univariate)


def counts_true(metric: Any) -> bool:
    """Whether it is for two classes, of which True is the one that it looks for."""
    metric = getattr(metric, "obj", metric)
    is_binary = isinstance(metric, metrics.base.BinaryMetric)
    return is_binary and getattr(metric, "pos_val", True) is True


def by_name(metric: Any) -> Mapping[str, Any]:
    parts = metric if isinstance(metric, metrics.base.Metrics) else [metric]
    named: dict[str, Any] = {}
    for each in parts:
        name = name_of(each)
        named[f"{name} {len(named) + 1}" if name in named else name] = each
    return named


def name_of(metric: Any) -> str:
    return type(getattr(metric, "obj", metric)).__name__


def value_of(metric: Any) -> float | None:
    try:
        value = metric.get()
    except (ArithmeticError, ValueError):
        return None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None
