"""What all charts share: colours, axes, and a title that names the unit, the engine and the better direction."""

from collections.abc import Iterable, Sequence
from typing import Any

import altair as alt

from bench.spec.suite import Metric
from dashboard.formatting import words

# Okabe and Ito's palette for colour-blind readers, with a blue that is light enough for a dark page.
BLUE = "#1F86C9"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
GREY = "#858B95"
PALETTE = [BLUE, ORANGE, GREEN, "#CC79A7", VERMILION, "#56B4E9", GREY]
DASHES = [[1, 0], [6, 3], [2, 2]]  # after the colours have run out

Chart = alt.LayerChart
Spec = dict[str, Any]  # plain Vega-Lite


def specification(chart: Chart) -> Spec:
    return dict(chart.to_dict(validate=False))


def titled(layers: Sequence[Any], title: str, notes: Iterable[str], height: int = 280) -> Chart:
    """`height` is that of the plot alone."""
    heading = alt.Title(
        title,
        subtitle=" · ".join(filter(None, notes)),
        anchor="start",
        fontSize=15,
        subtitleColor=GREY,
        subtitleFontSize=12,
        offset=12,
    )
    return alt.LayerChart(
        layer=list(layers), title=heading, height=height, autosize={"type": "fit-x", "contains": "padding"}
    )


def direction(metric: Metric) -> str:
    return f"{metric.better} is better" if metric.better else "neither way is better"


def axis_title(metric: Metric) -> str:
    return f"{metric.label} ({words.unit(metric)})" if metric.unit else metric.label


def number_axis(*, is_share: bool = False, **options: Any) -> alt.Axis:
    """Shares are drawn times 100, since their axis is titled in percent or in points."""
    value = "100 * datum.value" if is_share else "datum.value"
    label = f"{value} && abs({value}) < 0.001 ? format({value}, '.2~e') : format({value}, ',.6~r')"
    return alt.Axis(labelExpr=label, tickCount=5, **options)


def colour_by(field: str, names: Iterable[str]) -> alt.Color:
    """In the order given. One series needs no legend."""
    domain = list(dict.fromkeys(names))
    entry = 40 + 6.5 * max(map(len, domain), default=0)  # pixels
    columns = alt.ExprRef(f"clamp(floor(width / {entry}), 1, 4)")  # as many as fit, also on a phone
    legend = alt.Legend(orient="bottom", title=None, labelLimit=560, columns=columns, symbolOpacity=1)
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=domain, range=PALETTE), legend=legend if domain[1:] else None)


def dash_by(field: str, names: Iterable[str]) -> Any:
    """Only where the colours have run out. It joins their legend."""
    if len(domain := list(dict.fromkeys(names))) <= len(PALETTE):
        return alt.Undefined
    dashes = [DASHES[index // len(PALETTE) % len(DASHES)] for index in range(len(domain))]
    legend = alt.Legend(orient="bottom", title=None, symbolType="stroke")
    return alt.StrokeDash(f"{field}:N", scale=alt.Scale(domain=domain, range=dashes), legend=legend)


def reference_line(label: str, **at: float) -> list[Any]:
    """A dashed rule at x or at y, with its name."""
    ((axis, value),) = at.items()
    base = alt.Chart({"values": [{"at": value, "label": label}]}).encode(**{axis: "at:Q"})
    place: dict[str, Any] = (
        {"x": "width", "align": "right", "dy": -7} if axis == "y" else {"y": 0, "align": "right", "dy": -7}
    )
    return [
        base.mark_rule(color=GREY, strokeDash=[5, 4]),
        base.mark_text(color=GREY, fontSize=11, **place).encode(text="label:N"),
    ]


def table(rows: Sequence[dict[str, Any]]) -> alt.Chart:
    """Plain values, which skip Altair's limit on rows and its validation of each."""
    return alt.Chart({"values": list(rows)})
