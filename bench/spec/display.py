"""Numbers and parameters in words, the same in the terminal and on the pages."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from bench.spec.prompt_text import without_prompts

SHARE = "share"  # the unit of a value from 0 to 1
MAX_NAMED = 5  # of the files, fields or series in a message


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


def percent(share: float) -> str:
    shown = number(100 * share) if abs(share) >= 1e-5 or not share else f"{100 * share:.1e}"
    return f"{shown if share == 1 or shown != '100' else '99.9'}%"  # so that nearly all does not read as all


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], total: int | None = None, separator: str = ", ") -> str:
    """`total` is how many there are, if `names` has only some."""
    left = (total or len(names)) - MAX_NAMED
    return separator.join(names[:MAX_NAMED]) + (f" and {left:,} more" if left > 0 else "")


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{number(low)} to {number(high)}"


def possible_low(before: float, change: float, low: float | None, unit: str) -> float | None:
    """The low end of a change's interval, given that an amount cannot fall by more than all of it."""
    return max(low, -before) if low is not None and before > 0 and before + change >= 0 and unit != SHARE else low


def change_words(before: float, change: float, low: float | None, high: float | None, unit: str) -> str:
    """A change as text: in percent, in percentage points for a share, or in the unit if it starts from 0."""
    low = possible_low(before, change, low, unit)
    if unit == SHARE or before:
        scale, suffix = (100.0, " points") if unit == SHARE else (100 / abs(before), "%")
        size, *bounds = (f"{round(scale * each, 1) + 0.0:+,.1f}" for each in (change, low, high) if each is not None)
    else:
        suffix = f" {unit}".rstrip()
        size, *bounds = (_signed(each) for each in (change, low, high) if each is not None)
    return f"{size}{suffix}" + (f" ({bounds[0]} to {bounds[1]})" if len(bounds) == 2 else "")


def literal(text: str) -> str:
    """Markdown that shows the text as it is. Escaping would not do: renderers find links and emoji afterwards."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    line = " ".join(text.split())
    return f"{fence} {line} {fence}" if len(fence) > 1 or not line else f"`{line}`"


def top_words(candidates: Iterable[tuple[str, float | None]]) -> str:
    """Tokens with their log-probabilities."""
    return ", ".join(f"{text!r} {logprob:.4f}" for text, logprob in candidates) or "unknown"


def when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC" if moment else ""


def point_label(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {without_prompts(name, value)}" for name, value in params.items())


def points_label(points: Iterable[Mapping[str, object]]) -> str:
    """Every one of the points. Those that differ only in their last parameter share a phrase."""
    sweeps: dict[str, list[str]] = {}
    for *shared, (name, value) in (point.items() for point in points if point):
        sweeps.setdefault(point_label(dict(shared) | {name: ""}), []).append(str(without_prompts(name, value)))
    return "; ".join(
        start + " and ".join(filter(None, (", ".join(own[:-1]), own[-1]))) for start, own in sweeps.items()
    )


def _signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)
