"""The picture of a comparison: each metric's change with its interval."""

import math

from bench.experiments.compare.finding import Comparison, Row
from bench.spec.display import SHARE, possible_low
from dashboard.charts.shapes import Axis, Bar, intervals
from dashboard.charts.style import Chart, titled
from dashboard.formatting import messages

MAX_ROWS = 8


def by_weight(found: Comparison) -> list[Row]:
    """The rows that gave the verdict come first, then other worse ones, and among those the largest changes."""

    def size(row: Row) -> float:
        change = abs(row.candidate - row.baseline) if row.candidate is not None and row.baseline is not None else 0
        return change / _scale(row) if _scale(row) else math.inf if change else 0.0

    def rank(row: Row) -> tuple[bool, bool, float]:
        return not (row.counts and row.verdict == found.verdict), row.verdict != "worse", -size(row)

    return sorted(found.rows, key=rank)


def _scale(row: Row) -> float:
    """What a change is taken as a part of."""
    return 1.0 if row.unit == SHARE else abs(row.baseline or 0)


def changes_chart(found: Comparison) -> Chart | None:
    """None if no row has a change that can be drawn."""
    ranked = by_weight(found)
    points = [row.at.split(", ") for row in ranked if row.at]
    shared = set(points[0]).intersection(*points) if points else set()
    if not (bars := [bar for row in ranked if (bar := _bar(row, shared))]):
        return None
    has_shares = any(row.unit == SHARE for row in found.rows)
    axis = Axis(f"Change (%{', or points' if has_shares else ''})", is_share=True)
    layers, height = intervals(bars[:MAX_ROWS], axis, ("no change", 0))
    has_intervals = any(bar.low is not None for bar in bars)
    notes = (
        "with intervals" if has_intervals else "no intervals, so a change may be noise",
        f"{MAX_ROWS} of {len(bars)}" if bars[MAX_ROWS:] else "",
    )
    return titled(layers, "Candidate against baseline", notes, height)


def _bar(row: Row, shared: set[str]) -> Bar | None:
    """A change from 0 has no percentage. `shared` are the parts of a point that all rows have."""
    if row.baseline is None or row.candidate is None or not (scale := _scale(row)):
        return None
    change = row.candidate - row.baseline
    low, high = possible_low(row.baseline, change, row.change_low, row.unit), row.change_high
    bounds = (None, None) if low is None or high is None or low == high else (low / scale, high / scale)
    name = ", ".join([row.label, *(part for part in row.at.split(", ") if part and part not in shared)])
    return Bar(f"{messages.of_experiment(name)}: {row.verdict}", "change", change / scale, *bounds)
