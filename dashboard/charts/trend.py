"""Series over time: what becomes of their runs, changes and upgrades in a plot."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import groupby
from math import isfinite

from bench.regressions.judge import counts
from bench.spec.suite import Metric
from dashboard.charts.plot import Area, Curve, Dot, Plot, Rule
from dashboard.charts.style import DASHES, GREEN, GREY, PALETTE, VERMILION, axis_title, direction
from dashboard.data.trends import Line, Mark, bands, stretches, thinned
from dashboard.formatting import markup, words
from storage.records import OPEN, Alert, Point

LABEL_GAP = 0.2  # of the time axis. A mark that is nearer than this to a later one has its words in the tooltip alone.
MAX_REASON = 200  # characters


def trend_chart(lines: Sequence[Line], metric: Metric, title: str, zone: tzinfo, marks: Sequence[Mark] = ()) -> Plot:
    """Times are drawn in `zone`. Lines that have a baseline are drawn as the change from it."""
    is_relative = any(line.baseline is not None for line in lines)
    by_commit = [bool(line.moments) for line in lines]
    x_title = (
        "Date of the commit"
        if all(by_commit)
        else "Date of the commit or the run"
        if any(by_commit)
        else "Start of the run"
    )
    engines = ", ".join(dict.fromkeys(line.engine for line in lines if line.engine))
    shown = [(line, thinned(line, metric)) for line in lines]
    runs = [_run(line, each, metric, zone, is_named=len(lines) > 1) for line, points in shown for each in points]
    upgrades = list(_upgrades(lines, marks, zone))
    return Plot(
        title,
        " · ".join(filter(None, (direction(metric), engines))),
        f"{x_title} ({zone})",
        f"Change ({'points' if metric.is_share else '%'})" if is_relative else axis_title(metric),
        from_zero=is_relative or metric.judge != "timing",
        dots=[*runs, *upgrades, *_failures(lines, zone), *_excluded(lines, metric, zone)],
        curves=[each for line, points in shown for each in _curves(line, points, metric, zone)],
        areas=[each for line in lines for each in _areas(line, metric, zone)],
        rules=[*(Rule(each.time, GREY) for each in upgrades), *(_rule(*each, zone) for each in changes_in_view(lines))],
    )


def changes_in_view(lines: Sequence[Line]) -> list[tuple[Line, Alert]]:
    first, last = _span(lines)
    shown = ((line, each) for line in lines for each in line.alerts if each.state != "dismissed")
    return [(line, each) for line, each in shown if first <= line.moment(each) <= last]


def marks_in_view(lines: Sequence[Line], marks: Sequence[Mark]) -> list[tuple[datetime, Mark]]:
    """Each comes with where it is drawn."""
    first, last = _span(lines)
    moved = {each.started_at: line.moment(each) for line in lines if line.moments for each in line.points}
    placed = ((moved.get(each.moment, each.moment), each) for each in marks)
    return [(moment, each) for moment, each in placed if first <= moment <= last]


def rule_colour(line: Line, alert: Alert) -> str:
    if alert.kind == "improvement":
        return VERMILION if alert in line.doubted else GREEN
    return VERMILION if alert.state in OPEN else GREY


def _span(lines: Sequence[Line]) -> tuple[datetime, datetime]:
    moments = [line.moment(each) for line in lines for each in line.points]
    moments += [each.started_at for line in lines for each in line.failures]
    moments += [_place_of_excluded(line, each.point) for line in lines for each in line.excluded]
    return min(moments), max(moments)


def _place_of_excluded(line: Line, point: Point) -> datetime:
    return point.place[0] if line.moments else point.started_at


def _clock_time(moment: datetime, zone: tzinfo) -> datetime:
    return moment.astimezone(zone).replace(tzinfo=UTC)


def _scaled(value: float, line: Line, metric: Metric) -> float:
    """In the unit of the axis, which is percent or points for a share and for a change."""
    if line.baseline is not None:
        value = (value - line.baseline) / (1 if metric.is_share else abs(line.baseline))
    value *= 100 if metric.is_share or line.baseline is not None else 1
    return max(-sys.float_info.max, min(value, sys.float_info.max))


def _lines_of(*texts: str) -> str:
    return "\n".join(filter(None, texts))


def _link(run_id: str) -> str:
    return markup.address("runs", run=run_id)


def _run(line: Line, point: Point, metric: Metric, zone: tzinfo, *, is_named: bool) -> Dot:
    ends = [_scaled(end, line, metric) for end in (point.ci_low, point.ci_high) if end is not None and isfinite(end)]
    tip = _lines_of(
        line.label if is_named else "",
        words.when(point.started_at, zone),
        f"Value: {words.amount(point.value, metric)}",
        f"95% interval: {words.bounds(point.ci_low, point.ci_high, metric) or 'none'}",
        f"Samples: {'unknown' if point.n is None else point.n}",
        "Other programs disturbed it." if point.disturbed else "",
        "It was made to confirm a change." if point.is_confirmation else "",
    )
    return Dot(
        _clock_time(line.moment(point), zone),
        _scaled(point.value, line, metric),
        PALETTE[line.style[0]],
        tip,
        _link(point.run_id),
        "diamond" if point.is_confirmation else "circle",
        is_hollow=not counts(point, metric),
        interval=(ends[0], ends[1]) if len(ends) == 2 else None,
    )


def _curves(line: Line, points: Sequence[Point], metric: Metric, zone: tzinfo) -> Iterator[Curve]:
    """They join the points that detection uses, and break at each failure."""
    stretch, joined = stretches(line), (each for each in points if counts(each, metric) and not each.is_confirmation)
    for _, own in groupby(joined, lambda point: stretch[point.run_id]):
        corners = [(_clock_time(line.moment(each), zone), _scaled(each.value, line, metric)) for each in own]
        yield Curve(corners, PALETTE[line.style[0]], DASHES[line.style[1]])


def _areas(line: Line, metric: Metric, zone: tzinfo) -> Iterator[Area]:
    for band in bands(line, metric):
        first, last = _clock_time(band.first, zone), _clock_time(band.last, zone)
        low, high = _scaled(band.low, line, metric), _scaled(band.high, line, metric)
        yield Area(first, last, low, high, PALETTE[line.style[0]])


def _rule(line: Line, alert: Alert, zone: tzinfo) -> Rule:
    gain = "outputs changed too" if alert in line.doubted else "improvement"
    tip = _lines_of(alert.message, f"State: {gain if alert.kind == 'improvement' else alert.state}")
    return Rule(_clock_time(line.moment(alert), zone), rule_colour(line, alert), tip)


def _failures(lines: Sequence[Line], zone: tzinfo) -> Iterator[Dot]:
    for each in {each.run_id: each for line in lines for each in line.failures}.values():
        tip = _lines_of(f"Failed: {words.when(each.started_at, zone)}", each.error[:MAX_REASON])
        yield Dot(_clock_time(each.started_at, zone), "bottom", VERMILION, tip, _link(each.run_id), "cross")


def _excluded(lines: Sequence[Line], metric: Metric, zone: tzinfo) -> Iterator[Dot]:
    """They are on the axis. An excluded run's value is often far off, and would flatten the line."""
    for line in lines:
        for point, why in line.excluded:
            when, value = words.when(point.started_at, zone), words.amount(point.value, metric)
            tip = _lines_of(f"Excluded: {when}", f"Value: {value}", why[:MAX_REASON])
            time = _clock_time(_place_of_excluded(line, point), zone)
            yield Dot(time, "bottom", GREY, tip, _link(point.run_id), "square")


def _upgrades(lines: Sequence[Line], marks: Sequence[Mark], zone: tzinfo) -> Iterator[Dot]:
    (first, last), labelled = _span(lines), None
    for moment, mark in sorted(marks_in_view(lines, marks), reverse=True):
        has_room = labelled is None or labelled - moment > LABEL_GAP * (last - first)
        labelled = moment if has_room else labelled
        tip = _lines_of(words.when(mark.moment, zone), mark.text)
        yield Dot(_clock_time(moment, zone), "top", GREY, tip, shape="triangle", label=mark.name if has_room else "")
