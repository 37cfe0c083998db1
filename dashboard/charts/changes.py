"""The picture of a comparison: each metric's change with its interval."""

from bench.experiments.compare.finding import Comparison, Row
from bench.spec.display import SHARE
from dashboard.charts.shapes import Axis, Bar, intervals
from dashboard.charts.style import Chart, titled

MAX_ROWS = 24


def changes_chart(found: Comparison) -> Chart | None:
    """Worse rows come first. None if no row has a change that can be drawn."""
    ranked = sorted(found.rows, key=lambda row: (row.verdict != "worse", not row.counts))
    points = [row.at.split(", ") for row in ranked if row.at]
    shared = set(points[0]).intersection(*points) if points else set()
    if not (bars := [bar for row in ranked if (bar := _bar(row, shared))]):
        return None
    has_shares = any(row.unit == SHARE for row in found.rows)
    axis = Axis(f"Change from the baseline (%{', or points of a share' if has_shares else ''})", is_share=True)
    layers, height = intervals(bars[:MAX_ROWS], axis, ("no change", 0))
    has_intervals = any(bar.low is not None for bar in bars)
    notes = (
        "whiskers are the intervals" if has_intervals else "there are no intervals, so a change may be noise",
        f"{MAX_ROWS} of {len(bars)} rows" if bars[MAX_ROWS:] else "",
    )
    return titled(layers, "Candidate against baseline", notes, height)


def _bar(row: Row, shared: set[str]) -> Bar | None:
    """A change from 0 has no percentage. `shared` are the parts of a point that all rows have."""
    if row.baseline is None or row.candidate is None or not (scale := 1.0 if row.unit == SHARE else abs(row.baseline)):
        return None
    low, high = row.change_low, row.change_high
    bounds = (None, None) if low is None or high is None or low == high else (low / scale, high / scale)
    name = ", ".join([row.label, *(part for part in row.at.split(", ") if part and part not in shared)])
    return Bar(f"{name}: {row.verdict}", "change", (row.candidate - row.baseline) / scale, *bounds)
