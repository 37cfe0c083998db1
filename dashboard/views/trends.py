"""The Trends page: one metric over time, for one workload or several."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, timedelta

import streamlit as st

from bench.history.report_request import bounds
from bench.spec.registry import metric_of
from bench.spec.suite import Metric
from dashboard.charts import legend
from dashboard.charts.plot import as_html
from dashboard.charts.trend import changes_in_view, trend_chart
from dashboard.components import incident_lines, url_state, widgets
from dashboard.data import incidents, panels, runs, trends
from dashboard.data.panels import OWN, Panels, Selection
from dashboard.formatting import markup, words
from dashboard.state import client
from storage.records import OPEN, Run, Series, now

CHARTS_A_PAGE = 6
POINTS_TOGETHER = 12  # of a sweep, in one chart
LINES_A_PAGE = 8  # of the lists under the charts
RANGES = {"7": "7 days", "30": "30 days", "90": "90 days", "all": "All", "dates": "Dates"}


def render() -> None:
    st.title("Trends", anchor=False)
    latest = {str(run.workload_id): run for run in client().read(runs.with_trends)}
    if latest:
        _choose_and_draw(latest)
    else:
        widgets.nothing_yet("results")
    widgets.keep_fresh(lambda: None, is_busy=False)


def _choose_and_draw(latest: Mapping[str, Run]) -> None:
    if any(each and each not in latest for each in st.query_params.get_all("workload")):
        st.warning(
            "The link names a series that has no results in this data directory. These are the ones that it has."
        )
    candidates, labels = _filters(list(latest.values())), words.workload_labels(list(latest.values()))
    first, second, third = st.columns([6, 3, 3])
    with first:
        picked = _choose_workloads({str(run.workload_id): labels[str(run.workload_id)] for run in candidates})
    overlay = client().read(trends.load_overlay, picked, latest)
    if not overlay.series:
        st.info("The runs of this benchmark gave no results." if picked else "Choose a benchmark.")
        return
    with second:
        metric = _choose_metric(overlay)
    with third:
        scale = _choose_scale({each: labels[each] for each in overlay.workloads})
    with st.container(horizontal=True, vertical_alignment="bottom"):
        within = _choose_range()
        by_point, together = _choose_points(panels.by_point(overlay, metric))
    if within[0] and within[1] and within[0] >= within[1]:
        st.warning("From is after To, so no day lies between them.")
        return
    widgets.html(markup.quiet(metric.definition.replace("`", "")))
    chosen = Selection(overlay, labels, metric, scale, within, together)
    drawn = client().read(
        panels.load_panels, chosen, _page_of(by_point, POINTS_TOGETHER if together else CHARTS_A_PAGE)
    )
    _charts(chosen, drawn)
    _lists(drawn)


def _filters(found: list[Run]) -> list[Run]:
    """Draws the filters, and returns the runs that pass them."""
    with st.container(horizontal=True):
        found = _filter(found, "Suite", lambda run: run.suite, words.suite)
        found = _filter(found, "Model", words.model)
        return _filter(found, "Hardware", lambda run: run.hardware or "unknown")


def _filter(found: list[Run], label: str, of: Callable[[Run], str], show: Callable[[str], str] = str) -> list[Run]:
    options = {"": "All"} | {value: show(value) for value in sorted(set(map(of, found))) if value}
    chosen = url_state.choice(label, label.lower(), options, "page")
    return [run for run in found if chosen in ("", of(run))]


def _choose_workloads(options: Mapping[str, str]) -> list[str]:
    default = list(options)[:1]
    picked = url_state.several("Benchmarks to overlay", "workload", options, default, "page", "at", placeholder="None")
    st.query_params["workload"] = picked or ""  # so that a pasted link shows this one, whichever ran last
    return picked


def _choose_range() -> trends.Range:
    """Days are those of the config's time zone, so that a link shows the same runs to everyone."""
    has_dates = "from" in st.query_params or "to" in st.query_params
    chosen = url_state.tabs("range", RANGES, "from", "to", default="dates" if has_dates else "all")
    if chosen != "dates":
        return None if chosen == "all" else now() - timedelta(days=int(chosen)), None
    zone = client().config().zone
    with st.container(width=150):
        first = url_state.day(f"From ({now().astimezone(zone):%Z})", "from")
    with st.container(width=150):
        last = url_state.day("To", "to")
    st.query_params["range"] = chosen  # so that the fields stay when both are cleared
    return bounds(first or date(1971, 1, 1), last or date(2999, 1, 1), zone)


def _choose_metric(overlay: trends.Overlay) -> Metric:
    metrics: dict[str, Metric] = {}
    for series in overlay.series:
        if series.metric not in metrics:
            metrics[series.metric] = metric_of(overlay.workloads[series.workload_id], replace(series, params={}))
    ordered = sorted(metrics, key=lambda name: not (metrics[name].headline and metrics[name].judge))
    return metrics[url_state.choice("Metric", "metric", {name: metrics[name].label for name in ordered}, "page", "at")]


def _choose_scale(labels: Mapping[str, str]) -> str:
    options = {"": "Absolute", OWN: "Relative to each one's first runs"}
    if len(labels) > 1:
        options |= {workload: f"Relative to {label}" for workload, label in labels.items()}
    return url_state.choice("Scale", "relative", options)


def _choose_points(by_point: dict[str, list[Series]]) -> tuple[dict[str, list[Series]], bool]:
    """Returns the chosen points of the sweep, and whether they share one chart."""
    if len(by_point) < 2:
        return by_point, False
    with st.container(width=360):
        names = {each or "the whole run": each for each in by_point}
        picked = url_state.several("Points of the sweep", "at", {name: name for name in names}, [], "page")
    points = [names[each] for each in picked or names]
    return {each: by_point[each] for each in points}, url_state.switch("All in one chart", "together")


def _page_of(by_point: Mapping[str, list[Series]], size: int) -> dict[str, list[Series]]:
    """Of a sweep that takes several pages, the points with an open alert come first."""
    points = list(by_point)
    if len(points) > size:
        alerted = {alert.series_id for alert in client().alerts()}
        points.sort(key=lambda point: not any(each.series_id in alerted for each in by_point[point]))
    return {point: by_point[point] for point in url_state.paged(points, size)}


def _charts(chosen: Selection, drawn: Panels) -> None:
    metric, marks, charts = chosen.metric, chosen.overlay.marks, list(drawn.charts.items())
    for reason in drawn.not_drawn:
        widgets.notice("not drawn", "orange", reason)
    if charts:
        widgets.html(legend.of_marks([line for _, lines in charts for line in lines], metric, marks))
    has_legend = len(chosen.overlay.workloads) > 1 or chosen.together
    widgets.plots(
        [
            as_html(trend_chart(lines, metric, title, widgets.zone(), marks))
            + (legend.of_lines(lines) if has_legend or len(lines) > 1 else "")
            for title, lines in charts
        ]
    )


def _lists(drawn: Panels) -> None:
    """An open alert is listed even if it began before the range, since its line then looks steady."""
    in_view = [alert for lines in drawn.charts.values() for _, alert in changes_in_view(lines)]
    every = (alert for lines in drawn.charts.values() for line in lines for alert in line.alerts)
    changes = [each for each in every if each in in_view or (each.state in OPEN and each.kind != "improvement")]
    if changes:
        st.subheader("Changes", anchor=False)
        changes.sort(key=lambda alert: alert.started_at, reverse=True)
        incident_lines.show([incidents.of_one(each) for each in url_state.paged(changes, LINES_A_PAGE, "changes")])
    if drawn.excluded:
        st.subheader("Excluded runs", anchor=False)
        excluded = sorted(drawn.excluded.values(), key=lambda each: each[1].point.started_at, reverse=True)
        lines = []
        for label, (point, reason) in url_state.paged(excluded, LINES_A_PAGE, "excluded"):
            text = markup.joined([markup.link(label, "runs", run=point.run_id), reason], " · ")
            lines.append((markup.tag("excluded"), markup.over(text, widgets.when(point.started_at))))
        incident_lines.draw(lines)
