"""Altair charts, as pure functions of records."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

import altair as alt
import pandas as pd

from bench.service.judging import counts
from bench.spec.display import interval, number, point_label, when
from bench.spec.suite import Metric
from dashboard.words import estimate, heading
from storage.records import OPEN, Alert, Point, Result

# From Okabe and Ito's palette for colour-blind readers.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
GREY = "#8A8F98"
PALETTE = [BLUE, "#E69F00", GREEN, "#CC79A7", "#56B4E9", VERMILION]


def trend_chart(
    points: Sequence[Point], alerts: Sequence[Alert], metric: Metric, *, doubted: Collection[Alert] = ()
) -> alt.LayerChart:
    """A point for each run with its own interval, and a rule at each alert. Only points that count are on the line.

    `doubted` are the improvements whose outputs changed too.
    """
    frame = pd.DataFrame(_point_row(point, metric) for point in points)
    first, last = points[0].started_at, points[-1].started_at
    margin = max((last - first) / 30, timedelta(minutes=5))
    span = [f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in (first - margin, last + margin)]
    time_format = "%b %d" if last - first > timedelta(days=6) else "%b %d %H:%M"
    x = alt.X(
        "time:T",
        title="Start of the run (UTC)",
        scale=alt.Scale(type="utc", domain=span),
        axis=alt.Axis(format=time_format, tickCount=5),
    )
    small = 0 < frame["value"].abs().max() < 1e-3

    def y(field: str) -> alt.Y:
        axis = alt.Axis(format="~e" if small else ",~r", tickCount=5)
        return alt.Y(f"{field}:Q", title=heading(metric), scale=alt.Scale(zero=metric.judge != "timing"), axis=axis)

    base = alt.Chart(frame).encode(x=x)
    layers: list[Any] = [
        base.mark_rule(color=GREY, opacity=0.7).encode(y=y("low"), y2="high:Q"),
        base.transform_filter("datum.counts && !datum.confirmation").mark_line(color=BLUE).encode(y=y("value")),
        base.mark_point(size=70, opacity=1, color=BLUE, cursor="pointer").encode(
            y=y("value"),
            fill=alt.condition("datum.counts", alt.value(BLUE), alt.value("transparent")),
            shape=alt.condition("datum.confirmation", alt.value("diamond"), alt.value("circle")),
            href="link:N",
            tooltip=["Started:N", "Value:N", "95% interval:N", "Samples:N", "Machine:N", "Run:N"],
        ),
    ]
    if marked := [alert for alert in alerts if alert.state != "dismissed"]:
        rows = [_rule_row(alert, alert in doubted) for alert in marked]
        rules = alt.Chart(pd.DataFrame(rows)).mark_rule(strokeDash=[6, 4], strokeWidth=2)
        layers.insert(0, rules.encode(x=x, color=alt.Color("colour:N", scale=None), tooltip=["Change:N", "State:N"]))
    return alt.LayerChart(layer=layers, height=260)


def _rule_row(alert: Alert, is_doubted: bool) -> dict[str, object]:
    row = {"time": alert.started_at, "Change": alert.message}
    if is_doubted:
        return row | {"colour": VERMILION, "State": "outputs changed too"}
    colour = GREEN if alert.kind == "improvement" else VERMILION if alert.state in OPEN else GREY
    return row | {"colour": colour, "State": alert.state}


def _point_row(point: Point, metric: Metric) -> dict[str, object]:
    return {
        "time": point.started_at,
        "value": point.value,
        "low": point.ci_low,
        "high": point.ci_high,
        "counts": counts(point, metric),
        "confirmation": point.is_confirmation,
        "link": f"runs?run={point.run_id}",
        "Started": when(point.started_at),
        "Value": f"{number(point.value)} {metric.unit}",
        "95% interval": interval(point.ci_low, point.ci_high) or "none",
        "Samples": point.n,
        "Machine": "disturbed" if point.disturbed else "not seen to be disturbed",
        "Run": point.run_id + " (to confirm a change)" * point.is_confirmation,
    }


def load_chart(results: Sequence[Result]) -> alt.LayerChart | None:
    """The server's speed against each user's, along each sweep of the load. None without two points."""
    totals = {point_label(each.params): each for each in results if each.metric == "output_tokens_per_s"}
    rows = []
    for user in results:
        if user.metric == "user_tokens_per_s" and user.value is not None:
            axis, total = "rate" if "rate" in user.params else "concurrency", totals[point_label(user.params)]
            rest = point_label({name: value for name, value in user.params.items() if name != axis})
            rows.append(
                {"user": user.value, "total": total.value, "load": user.params[axis], "Sweep": rest or "your prompts"}
                | {"At": f"{axis} {user.params[axis]}", "Each user": estimate(user), "All users": estimate(total)}
            )
    if len(rows) < 2:
        return None
    base = alt.Chart(pd.DataFrame(rows)).encode(
        x=alt.X("user:Q", title="Each user's speed (tokens/s), higher is better", axis=alt.Axis(tickCount=8)),
        y=alt.Y("total:Q", title="All users' speed (tokens/s), higher is better"),
        color=alt.Color("Sweep:N", title=None, scale=alt.Scale(range=PALETTE), legend=alt.Legend(orient="top")),
    )
    layers: list[Any] = [
        base.mark_line().encode(order="load:Q"),
        base.mark_point(size=70, filled=True, opacity=1).encode(tooltip=["At:N", "Each user:N", "All users:N"]),
        base.mark_text(align="left", dx=8, dy=-9).encode(text="At:N"),
    ]
    return alt.LayerChart(layer=layers, height=380)


def position_chart(results: Sequence[Result]) -> alt.Chart | None:
    """Acceptance along a draft: a panel for each setting, and a line for each category."""
    rows = [
        {
            "Position": each.params["position"],
            "share": each.value,
            "Accepted": estimate(each),
            "Prompts": each.params.get("category", "all"),
        }
        | {"Setting": point_label({k: v for k, v in each.params.items() if k not in ("position", "category")})}
        for each in results
        if "position" in each.params
    ]
    if not rows:
        return None
    names = list(dict.fromkeys(row["Prompts"] for row in rows))
    colours = alt.Scale(domain=names, range=[GREY, *PALETTE]) if len(names) <= 1 + len(PALETTE) else alt.Undefined
    chart: alt.Chart = alt.Chart(pd.DataFrame(rows), width=300, height=200).mark_line(point=True)
    return chart.encode(
        x=alt.X("Position:O", title="Position in the draft", axis=alt.Axis(labelAngle=0)),
        y=alt.Y(
            "share:Q", title="Accepted at least that far", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(format="%")
        ),
        color=alt.Color("Prompts:N", scale=colours),
        facet=alt.Facet("Setting:N", title=None, columns=3, sort=None),
        tooltip=["Prompts:N", "Position:O", "Accepted:N"],
    )
