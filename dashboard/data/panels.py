"""Sorts the chosen series into charts, and says why any of them is not drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bench.importers.results import units
from bench.spec.suite import Metric
from dashboard.charts.style import DASHES, PALETTE
from dashboard.data import trends
from dashboard.data.trends import Excluded, Line, Overlay, Range
from dashboard.formatting import words
from storage.database import Database
from storage.records import Series

OWN = "own"  # the scale on which each line is relative to its own first runs


@dataclass(frozen=True)
class Selection:
    """What the visitor has chosen to draw."""

    overlay: Overlay
    labels: Mapping[str, str]  # by workload
    metric: Metric
    scale: str  # "" for absolute values, OWN, or the workload that all lines are relative to
    within: Range
    together: bool  # all points of the sweep share one chart


@dataclass(frozen=True)
class Panels:
    charts: dict[str, list[Line]] = field(default_factory=dict)  # by title
    not_drawn: list[str] = field(default_factory=list)  # the reasons
    excluded: dict[str, tuple[str, Excluded]] = field(default_factory=dict)  # by run, with its workload's label


def by_point(overlay: Overlay, metric: Metric) -> dict[str, list[Series]]:
    """The metric's series at each point of the sweep. One in an unrelated unit is another quantity, and is left out."""
    found: dict[str, list[Series]] = {}
    for series in overlay.series:
        if series.metric == metric.name and units.factor(series.unit, metric.unit):
            found.setdefault(words.point(series.params), []).append(series)
    return found


def load_panels(db: Database, chosen: Selection, shown: Mapping[str, Sequence[Series]]) -> Panels:
    """`shown` has the points of the sweep that are on the page."""
    overlay, metric, labels = chosen.overlay, chosen.metric, chosen.labels
    wanted = {each.series_id: overlay.workloads[each.workload_id] for own in shown.values() for each in own}
    loaded, panels = trends.load_lines(db, wanted, chosen.within), Panels(not_drawn=_absent(chosen, shown))
    missing: dict[tuple[str, str], list[str]] = {}
    for index, (point, at_point) in enumerate(shown.items()):
        lines = {
            each.workload_id: trends.converted(loaded[each.series_id], units.factor(each.unit, metric.unit) or 1)
            for each in at_point
        }
        for workload, line in lines.items():
            panels.excluded.update({each.point.run_id: (labels[workload], each) for each in line.excluded})
            baseline = _baseline(chosen, line, lines)
            if not line.points or (chosen.scale and baseline is None):
                reason = _why_not_drawn(line, chosen)
                missing.setdefault((reason, labels[workload]), []).append(point)
                continue
            label, style = labels[workload], (overlay.colours[workload], 0)
            drawn = panels.charts.setdefault(
                metric.label if chosen.together else words.capital(point) or metric.label, []
            )
            if chosen.together and len(overlay.workloads) > 1 and len(shown) <= len(DASHES):
                label, style = ", ".join(filter(None, (label, point))), (style[0], index)
            elif chosen.together:  # the points need the colours
                label = ", ".join(filter(None, (label if len(overlay.workloads) > 1 else "", point))) or label
                style = len(drawn) % len(PALETTE), len(drawn) // len(PALETTE) % len(DASHES)
            drawn.append(replace(line, label=label, baseline=baseline, style=style))
    for (reason, label), points in missing.items():
        panels.not_drawn.append(f"{reason}: {label}{' at ' if any(points) else ''}{'; '.join(filter(None, points))}.")
    return panels


def _why_not_drawn(line: Line, chosen: Selection) -> str:
    if line.points:
        return "No baseline to be relative to"
    if not line.excluded:
        return "No value in these days"
    return "Every run in these days is excluded" if any(chosen.within) else "Every run is excluded"


def _baseline(chosen: Selection, line: Line, at_point: Mapping[str, Line]) -> float | None:
    metric = chosen.metric
    if chosen.scale == OWN:
        return trends.baseline(trends.counted(line, metric)[: trends.BASELINE_RUNS], metric)
    return trends.baseline(trends.counted(at_point[chosen.scale], metric), metric) if chosen.scale in at_point else None


def _absent(chosen: Selection, shown: Mapping[str, Sequence[Series]]) -> list[str]:
    """Why workloads have no series on the page."""
    overlay, metric = chosen.overlay, chosen.metric
    present, reasons = {each.workload_id for own in shown.values() for each in own}, []
    for workload in (each for each in overlay.workloads if each not in present):
        label = chosen.labels[workload]
        own = next((s for s in overlay.series if (s.workload_id, s.metric) == (workload, metric.name)), None)
        if not own:
            reasons.append(f"{label} does not measure {metric.label}.")
        elif not units.factor(own.unit, metric.unit):
            reasons.append(
                f"{label} is in {own.unit or 'no unit'}, which cannot be converted to {metric.unit or 'none'}."
            )
        else:
            reasons.append(f"{label} has only other points of the sweep than those on this page.")
    if names := "; ".join(chosen.labels[each] for each in overlay.left_out):
        reasons.append(f"There are colours for {trends.MAX_WORKLOADS} benchmarks, which leaves out {names}.")
    return reasons
