"""Numbers and parameters in words, the same in the terminal and on the pages."""

import math
from collections.abc import Mapping


def number(value: float | None) -> str:
    """Three significant digits, or all that are before the point."""
    if value is None or math.isnan(value):
        return "unknown"
    if value == 0:
        return "0"
    if abs(value) < 1e-3:
        return f"{value:.2e}"
    exponent = math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:,.{max(0, 2 - exponent)}f}"


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{number(low)} to {number(high)}"


def point_label(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in params.items())
