"""A metric's values in words, the same in the terminal and on the pages."""

from bench.spec.display import interval, number, percent
from bench.spec.suite import Metric


def heading(metric: Metric) -> str:
    return f"{metric.label} ({unit(metric)})" if unit(metric) not in ("", "%") else metric.label


def unit(metric: Metric) -> str:
    return (
        ("points" if metric.is_difference else "%") if metric.is_share else "×" if metric.unit == "x" else metric.unit
    )


def figure(value: float | None, metric: Metric) -> str:
    if value is None or not metric.is_share:
        return number(value)
    if metric.is_difference:
        return f"{round(100 * value, 1) + 0.0:+.1f}"
    return percent(value)


def amount(value: float | None, metric: Metric) -> str:
    after = "" if value is None or unit(metric) == "%" else unit(metric)
    return f"{figure(value, metric)}{'' if after == '×' else ' '}{after}".rstrip()


def bounds(low: float | None, high: float | None, metric: Metric) -> str:
    return interval(low, high) and f"{figure(low, metric)} to {figure(high, metric)}"
