"""The kinds of chart that the suites' views are made of."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np

from bench.spec.display import number
from dashboard.charts.style import GREY, colour_by, dash_by, number_axis, reference_line, table

MAX_STEPS = 200  # of a distribution's curve
LABEL_LETTERS = 26  # in a line of a row's name
LABEL_WIDTH, LABEL_HEIGHT = 0.18, 0.06  # of a spot's label, as shares of the plot on a phone


@dataclass(frozen=True)
class Axis:
    title: str
    is_share: bool = False
    from_zero: bool = True
    is_whole: bool = False
    up_to: float | None = None  # its end, where the values are not to decide

    def options(self) -> dict[str, Any]:
        scale = alt.Scale(zero=self.from_zero, domainMax=self.up_to or alt.Undefined)
        steps = {"tickMinStep": 1} if self.is_whole else {}
        return {"title": self.title, "scale": scale, "axis": number_axis(is_share=self.is_share, **steps)}

    def words(self, value: float) -> str:
        return f"{100 * value:.1f}" if self.is_share else f"{value:g}" if self.is_whole else number(value)


@dataclass(frozen=True)
class Spot:
    series: str
    x: float
    y: float
    low: float | None = None  # of y
    high: float | None = None
    label: str = ""


def curves(spots: Sequence[Spot], x: Axis, y: Axis, *, joined: bool = True) -> list[Any]:
    """A line for each series, through its spots in the order given."""
    rows = [
        vars(spot) | {"order": order, "across": x.words(spot.x), "up": _with_interval(y, spot.y, spot.low, spot.high)}
        for order, spot in enumerate(spots)
    ]
    for row, label in zip(rows, _labels_that_fit(spots, x, y), strict=True):
        row["written"] = label
    names = [spot.series for spot in spots]
    base = table(rows).encode(x=alt.X("x:Q", **x.options()), color=colour_by("series", names))
    at = base.encode(y=alt.Y("y:Q", **y.options()))
    tips = [alt.Tooltip("series:N", title="Series")]
    if any(spot.label for spot in spots):
        tips.append(alt.Tooltip("label:N", title="At"))
    tips += [alt.Tooltip("across:N", title=x.title), alt.Tooltip("up:N", title=y.title)]
    return [
        base.mark_rule(opacity=0.45).encode(y=alt.Y("low:Q", **y.options()), y2="high:Q"),
        *([at.mark_line().encode(order="order:Q", strokeDash=dash_by("series", names))] if joined else []),
        at.mark_point(size=70 if len(spots) < 60 else 20, filled=True, opacity=1).encode(tooltip=tips),
        at.mark_text(align="left", dx=7, dy=-9, fontSize=11).encode(text="written:N"),
    ]


def _labels_that_fit(spots: Sequence[Spot], x: Axis, y: Axis) -> list[str]:
    """A label that would print over an earlier one is left to the tooltip."""

    def span(axis: Axis, values: list[float]) -> float:
        return float(np.ptp([*values, *([0] if axis.from_zero else [])])) or 1.0

    if not any(spot.label for spot in spots):
        return [""] * len(spots)
    heights = [each for spot in spots for each in (spot.y, spot.low, spot.high) if each is not None]
    wide, tall = LABEL_WIDTH * span(x, [spot.x for spot in spots]), LABEL_HEIGHT * span(y, heights)
    written, labels = list[Spot](), []
    for spot in spots:
        fits = spot.label and all(abs(spot.x - each.x) > wide or abs(spot.y - each.y) > tall for each in written)
        written += [spot] if fits else []
        labels.append(spot.label if fits else "")
    return labels


def distributions(values: Mapping[str, Sequence[float]], x: Axis, y_title: str) -> list[Any]:
    """For each series, the share of its values up to each value. The slowest is always drawn."""
    rows = []
    for name, own in ((name, own) for name, own in values.items() if own):
        ordered = np.sort(own)
        ranks = np.unique(np.linspace(0, len(own) - 1, MAX_STEPS).round().astype(int))
        rows += [{"series": name, "x": float(ordered[0]), "y": 0.0}]
        rows += [{"series": name, "x": float(ordered[rank]), "y": float(rank + 1) / len(own)} for rank in ranks]
    tips = [
        alt.Tooltip("series:N", title="Series"),
        alt.Tooltip("x:Q", title=x.title, format=",.3~r"),
        alt.Tooltip("y:Q", title=y_title, format=".0%"),
    ]
    encoded = table(rows).encode(
        x=alt.X("x:Q", **x.options()),
        y=alt.Y("y:Q", **Axis(f"{y_title} (%)", is_share=True).options()),
        color=colour_by("series", values),
    )
    return [
        encoded.mark_line(interpolate="step-after").encode(order="y:Q", strokeDash=dash_by("series", values)),
        encoded.mark_point(opacity=0, size=80, filled=True).encode(tooltip=tips),
    ]


@dataclass(frozen=True)
class Bar:
    row: str
    series: str
    value: float
    low: float | None = None
    high: float | None = None
    predicted: float | None = None


def intervals(bars: Sequence[Bar], x: Axis, neutral: tuple[str, float] | None = None) -> tuple[list[Any], int]:
    """A dot with its whisker for each series in each row, and a tick where it was predicted. Also the height."""
    rows = [
        vars(bar)
        | {"row": _wrapped(bar.row)}
        | {"found": _with_interval(x, bar.value, bar.low, bar.high)}
        | {"expected": "none" if bar.predicted is None else x.words(bar.predicted)}
        for bar in bars
    ]
    names, series = ([*dict.fromkeys(row[field] for row in rows)] for field in ("row", "series"))
    lines = "split(datum.value, '\\n')"
    labels = alt.Axis(
        labelExpr=lines, labelOffset=alt.ExprRef(f"-6 * (length({lines}) - 1)"), labelLimit=260, grid=True
    )
    base = table(rows).encode(
        y=alt.Y("row:N", title=None, sort=names, axis=labels),
        yOffset=alt.YOffset("series:N", sort=series, scale=alt.Scale(paddingOuter=0.6)),
    )
    colour, has_predictions = colour_by("series", series), any(bar.predicted is not None for bar in bars)
    tips = [
        alt.Tooltip("row:N", title="At"),
        alt.Tooltip("series:N", title="Series"),
        alt.Tooltip("found:N", title=x.title),
    ]
    if has_predictions:
        tips.append(alt.Tooltip("expected:N", title="Predicted"))
    layers = [
        *(reference_line(neutral[0], x=neutral[1]) if neutral else ()),
        base.mark_rule(strokeWidth=2, opacity=0.6).encode(x=alt.X("low:Q", **x.options()), x2="high:Q", color=colour),
        base.mark_point(size=80, filled=True, opacity=1).encode(
            x=alt.X("value:Q", **x.options()), color=colour, tooltip=tips
        ),
    ]
    if has_predictions:
        cross = base.mark_point(shape="diamond", size=90, color=GREY, strokeWidth=1.5)
        layers.append(cross.encode(x=alt.X("predicted:Q", **x.options()), tooltip=tips))
    most_lines = max(name.count("\n") + 1 for name in names)
    return layers, max(120, len(names) * (20 + 14 * max(len(series), most_lines - 1)))


def _wrapped(name: str) -> str:
    """A long name takes several lines. On one, it would be cut, or leave the plot no room on a phone."""
    return textwrap.fill(name, LABEL_LETTERS, break_long_words=False, break_on_hyphens=False)


def counts(values: Mapping[str, Sequence[float]], bins: Sequence[str], x_title: str, y_title: str) -> list[Any]:
    """Bars side by side. Each series has a count for each bin."""
    rows = [
        {"series": name, "bin": label, "count": count}
        for name, own in values.items()
        for label, count in zip(bins, own, strict=True)
    ]
    bars = (
        table(rows)
        .mark_bar()
        .encode(
            x=alt.X("bin:N", title=x_title, sort=list(bins), axis=alt.Axis(labelAngle=0, labelOverlap=True)),
            xOffset=alt.XOffset("series:N", sort=list(values)),
            y=alt.Y("count:Q", **Axis(y_title, is_whole=True).options()),
            color=colour_by("series", values),
            tooltip=[
                alt.Tooltip("series:N", title="Series"),
                alt.Tooltip("bin:N", title=x_title),
                alt.Tooltip("count:Q", title=y_title),
            ],
        )
    )
    return [bars]


def _with_interval(axis: Axis, value: float, low: float | None, high: float | None) -> str:
    return axis.words(value) + ("" if low is None or high is None else f" ({axis.words(low)} to {axis.words(high)})")
