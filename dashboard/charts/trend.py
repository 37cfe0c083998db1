"""Series over time.

The layers are plain Vega-Lite, since Altair's classes copy and hash every row several times, and a page has six charts.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from textwrap import wrap
from typing import Any

from bench.regressions.judge import counts
from bench.spec.suite import Metric
from dashboard.charts.style import (
    DASHES,
    GREEN,
    GREY,
    PALETTE,
    VERMILION,
    Spec,
    axis_title,
    direction,
    number_axis,
    specification,
    titled,
)
from dashboard.data.trends import Line, Mark, bands, stretches, thinned
from dashboard.formatting import words
from storage.records import OPEN, Alert, Point

LABEL_GAP = 0.2  # of the time axis. A mark that is nearer than this to a later one has its words in the tooltip alone.
TITLE_WIDTH = 38  # characters that fit on a phone


def trend_chart(
    lines: Sequence[Line], metric: Metric, title: str, zone: tzinfo, marks: Sequence[Mark] = (), *, linked: bool = True
) -> Spec:
    """Times are drawn in `zone`. Lines that have a baseline are drawn as the change from it."""
    is_relative = any(line.baseline is not None for line in lines)
    first, last = _span(lines)
    margin, span = (last - first) / 25 or timedelta(minutes=5), last - first
    time_format = "%b %Y" if span.days > 300 else "%b %d" if span.days > 5 else "%b %d %H:%M"
    if timedelta() < span < timedelta(minutes=6):
        time_format += ":%S"
    by_commit = [bool(line.moments) for line in lines]
    x_title = (
        "Date of the commit"
        if all(by_commit)
        else "Date of the commit or the run"
        if any(by_commit)
        else "Start of the run"
    )
    domain = [_clock_time(first - margin, zone), _clock_time(last + margin, zone)]
    x = _field("time", "temporal", title=f"{x_title} ({zone})", scale={"type": "utc", "domain": domain})
    x["axis"] = {"format": time_format, "tickCount": 5, "labelOverlap": "greedy", "labelSeparation": 8}
    y_title = axis_title(metric) if not is_relative else f"Change ({'points' if metric.is_share else '%'})"
    y_axis = number_axis(is_share=is_relative or metric.is_share).to_dict(validate=False)

    def y(name: str) -> Spec:
        return _field(
            name, "quantitative", title=y_title, axis=y_axis, scale={"zero": is_relative or metric.judge != "timing"}
        )

    names = [line.label for line in lines]
    colour = _field("Series", scale={"domain": names, "range": [PALETTE[each.style[0]] for each in lines]}, legend=None)
    dash = _field("Series", scale={"domain": names, "range": [DASHES[each.style[1]] for each in lines]}, legend=None)
    link = {"href": _field("link")} if linked else {}
    band_rows = [row for line in lines for row in _band_rows(line, metric, zone)]
    rules = [_rule_row(line, each, zone) for line, each in changes_in_view(lines)]
    rows = [row for line in lines for row in _rows(line, metric, zone)]
    # These two are on the axis. An excluded run's value is often far off, and would flatten the line.
    cross = {"type": "point", "shape": "cross", "angle": 45, "size": 90, "filled": True, "color": VERMILION}
    square = {"type": "point", "shape": "square", "size": 70, "filled": True, "color": GREY, "opacity": 1}
    on_axis = {"y": "height", "cursor": "pointer"}
    dots = {"type": "point", "size": 60 if len(rows) < 80 else 16, "filled": True, "opacity": 1, "cursor": "pointer"}
    of_dots = {
        "y": y("value"),
        "stroke": colour,
        "fillOpacity": {"condition": {"test": "datum.counts", "value": 1}, "value": 0.01},
        "shape": {"condition": {"test": "datum.confirmation", "value": "diamond"}, "value": "circle"},
        "tooltip": _tips(*["Series"][: len(lines) - 1], "Started", "Value", "95% interval", "Samples", "Note"),
    }
    of_line = {
        "y": y("value"),
        "detail": _field("stretch"),
        "order": _field("place", "quantitative"),
        "strokeDash": dash,
    }
    runs = [  # the dots describe the runs to a screen reader, and each description takes the browser time
        {"mark": {"type": "rule", "opacity": 0.6, "aria": False}, "encoding": {"y": y("low"), "y2": {"field": "high"}}},
        {"mark": {"type": "line", "strokeWidth": 1.8, "aria": False}, "encoding": of_line}
        | {"transform": [{"filter": "datum.counts && !datum.confirmation"}]},
        {"mark": dots, "encoding": of_dots | link},
    ]
    of_band = {"x2": {"field": "until"}, "y": y("low"), "y2": {"field": "high"}, "color": colour}
    of_rule = {"stroke": _field("colour", scale=None), "tooltip": _tips("Change", "State")}
    layers: list[Spec] = [
        _layer(band_rows, {"type": "rect", "opacity": 0.16}, x=x, **of_band),
        *_mark_layers(marks_in_view(lines, marks), span, x, zone),
        _layer(rules, {"type": "rule", "strokeDash": [6, 4], "strokeWidth": 2}, x=x, **of_rule),
        {"data": {"values": rows}, "encoding": {"x": x, "color": colour}, "layer": runs},
        _layer(_failure_rows(lines, zone), cross | on_axis, x=x, tooltip=_tips("Failed", "Why"), **link),
        _layer(
            _excluded_rows(lines, metric, zone),
            square | on_axis,
            x=x,
            tooltip=_tips("Excluded", "Value", "Why"),
            **link,
        ),
    ]
    engines = ", ".join(dict.fromkeys(line.engine for line in lines if line.engine))
    chart = specification(titled([], title, (direction(metric), engines), 240))
    if len(title) > TITLE_WIDTH:
        chart["title"]["text"] = wrap(title, TITLE_WIDTH)
    return chart | {"layer": [layer for layer in layers if layer["data"]["values"]]}


def _field(name: str, kind: str = "nominal", **options: object) -> Spec:
    return {"field": name, "type": kind, **options}


def _tips(*names: str) -> list[Spec]:
    return [_field(name) for name in names]


def _layer(rows: Sequence[Spec], mark: Spec, **encoding: object) -> Spec:
    return {"data": {"values": rows}, "mark": mark, "encoding": encoding}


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


def _clock_time(moment: datetime, zone: tzinfo) -> str:
    """The zone's clock time, called UTC, so that a chart reads the same in any browser and in a report."""
    return f"{moment.astimezone(zone):%Y-%m-%dT%H:%M:%SZ}"


def _scaled(value: float | None, line: Line, metric: Metric) -> float | None:
    if value is None or line.baseline is None:
        return value
    return (value - line.baseline) / (1 if metric.is_share else abs(line.baseline))


def _rows(line: Line, metric: Metric, zone: tzinfo) -> list[dict[str, Any]]:
    stretch = stretches(line)
    return [
        {"Series": line.label, "time": _clock_time(line.moment(point), zone), "stretch": stretch[point.run_id]}
        | {"place": place}
        | {
            name: _scaled(v, line, metric)
            for name, v in (("value", point.value), ("low", point.ci_low), ("high", point.ci_high))
        }
        | {"counts": counts(point, metric), "confirmation": point.is_confirmation, "link": f"runs?run={point.run_id}"}
        | {"Started": words.when(point.started_at, zone), "Value": words.amount(point.value, metric)}
        | {
            "95% interval": words.bounds(point.ci_low, point.ci_high, metric) or "none",
            "Samples": point.n,
            "Note": _note(point),
        }
        for place, point in enumerate(thinned(line, metric))
    ]


def _note(point: Point) -> str:
    disturbed = "other programs disturbed it" if point.disturbed else ""
    purpose = "made to confirm a change" if point.is_confirmation else ""
    return "; ".join(filter(None, (disturbed, purpose, "click to open the run")))


def _band_rows(line: Line, metric: Metric, zone: tzinfo) -> list[dict[str, Any]]:
    return [
        {"Series": line.label, "time": _clock_time(band.first, zone), "until": _clock_time(band.last, zone)}
        | {"low": _scaled(band.low, line, metric), "high": _scaled(band.high, line, metric)}
        for band in bands(line, metric)
    ]


def _rule_row(line: Line, alert: Alert, zone: tzinfo) -> dict[str, object]:
    gain = "outputs changed too" if alert in line.doubted else "improvement"
    row = {"time": _clock_time(line.moment(alert), zone), "colour": rule_colour(line, alert)}
    return row | {"Change": alert.message, "State": gain if alert.kind == "improvement" else alert.state}


def _failure_rows(lines: Sequence[Line], zone: tzinfo) -> list[Spec]:
    return [
        {"time": _clock_time(each.started_at, zone), "link": f"runs?run={each.run_id}"}
        | {"Failed": words.when(each.started_at, zone), "Why": each.error[:200]}
        for each in {each.run_id: each for line in lines for each in line.failures}.values()
    ]


def _excluded_rows(lines: Sequence[Line], metric: Metric, zone: tzinfo) -> list[Spec]:
    return [
        {"time": _clock_time(_place_of_excluded(line, point), zone), "link": f"runs?run={point.run_id}"}
        | {"Excluded": words.when(point.started_at, zone), "Value": words.amount(point.value, metric), "Why": why[:200]}
        for line in lines
        for point, why in line.excluded
    ]


def _mark_layers(marks: Sequence[tuple[datetime, Mark]], span: timedelta, x: Spec, zone: tzinfo) -> list[Spec]:
    rows, labelled = list[Spec](), None
    for moment, mark in sorted(marks, reverse=True):
        has_room = labelled is None or labelled - moment > LABEL_GAP * span
        labelled = moment if has_room else labelled
        row = {"time": _clock_time(moment, zone), "short": mark.name if has_room else ""}
        rows.append(row | {"Changed": mark.text, "When": words.when(mark.moment, zone)})
    shared, on_top = {"x": x, "tooltip": _tips("When", "Changed")}, {"color": GREY, "y": 0}
    triangle = {"type": "point", "shape": "triangle-down", "size": 70, "filled": True, "opacity": 1}
    return [
        _layer(rows, {"type": "rule", "color": GREY, "opacity": 0.35}, **shared),
        _layer(rows, triangle | on_top, **shared),
        _layer(
            rows, {"type": "text", "dy": -10, "fontSize": 11, "limit": 130} | on_top, text=_field("short"), **shared
        ),
    ]
