"""The picture of a choice: each option's quality against its speed, with the frontier marked."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from bench.experiments.choose.finding import Choice, Figure, Option
from bench.spec.display import SHARE
from dashboard.charts.style import BLUE, GREY, VERMILION, Chart, number_axis, table, titled
from dashboard.formatting import messages

HEIGHT = 340
PADDING = 36  # pixels between the outermost mark and the edge
ON_FRONTIER, FLAWED, BEATEN = (
    "On the frontier",
    "On the frontier, but fails a check or a run",
    "Beaten by another option",
)
_NAME: dict[str, Any] = {"dy": -10, "fontSize": 12, "limit": 220}
_LOOKS = {ON_FRONTIER: (BLUE, "circle"), FLAWED: (VERMILION, "diamond"), BEATEN: (GREY, "square")}


def frontier_chart(found: Choice) -> Chart | None:
    """An option that lacks one of the figures is named under the title. With one figure, each option has a row."""
    shown = [each for each in found.measured if all(each.results[place].value is not None for place in found.axes)]
    if not found.axes or not shown:
        return None
    figures = [found.figures[place] for place in found.axes]
    rows = [_row(each, found.axes) for each in shown]
    x, *y = (_axis(found, figure) for figure in figures)
    up = alt.Y("y:Q", **y[0]) if y else alt.Y("name:N", title=None, sort=None)
    standings = [name for name in _LOOKS if any(row["standing"] == name for row in rows)]
    colours, shapes = (alt.Scale(domain=standings, range=[_LOOKS[name][part] for name in standings]) for part in (0, 1))
    legend = alt.Legend(orient="bottom", direction="vertical", title=None, labelLimit=400)
    base = table(rows).encode(color=alt.Color("standing:N", scale=colours, legend=legend))
    at = base.encode(x=alt.X("x:Q", **x), y=up)
    tips = [alt.Tooltip("name:N", title="Option")]
    tips += (alt.Tooltip(f"{axis}_words:N", title=figure.heading) for axis, figure in zip("xy", figures, strict=False))
    layers = [base.mark_rule(strokeWidth=1.5, opacity=0.6).encode(x=alt.X("x_low:Q", **x), x2="x_high:Q", y=up)]
    if y:
        line = table(_edge(rows, figures)).mark_line(color=BLUE, strokeDash=[5, 4], strokeWidth=1.2, opacity=0.7)
        whisker = {"x": alt.X("x:Q", **x), "y": alt.Y("y_low:Q", **y[0]), "y2": "y_high:Q"}
        layers += [
            line.encode(x=alt.X("x:Q", **x), y=up),
            base.mark_rule(strokeWidth=1.5, opacity=0.6).encode(**whisker),
        ]
        middle = (min(row["x"] for row in rows) + max(row["x"] for row in rows)) / 2
        layers += [  # the names point inwards, so that none is cut
            at.mark_text(align="left", dx=8, **_NAME).encode(text="name:N").transform_filter(alt.datum.x <= middle),
            at.mark_text(align="right", dx=-8, **_NAME).encode(text="name:N").transform_filter(alt.datum.x > middle),
        ]
    points = at.mark_point(size=130, filled=True, opacity=1)
    layers.append(points.encode(shape=alt.Shape("standing:N", scale=shapes, legend=legend), tooltip=tips))
    missing = ", ".join(each.name for each in found.options if each not in shown)
    is_disturbed = any(each.results[place].disturbed for each in shown for place in found.axes)
    notes = (
        "Lines through a point are its 95% intervals",
        "timings were disturbed" if is_disturbed else "",
        missing and f"not shown: {missing}",
    )
    title = figures[0].label if not y else f"{figures[1].label} against {figures[0].in_a_sentence}"
    return titled(layers, title, notes, HEIGHT if y else 40 * len(rows))


def _row(option: Option, axes: Sequence[int]) -> dict[str, Any]:
    standing = BEATEN if not option.on_frontier else FLAWED if option.flaws() else ON_FRONTIER
    row: dict[str, Any] = {"name": option.name, "standing": standing}
    for axis, figure in zip("xy", (option.results[place] for place in axes), strict=False):
        row |= {axis: figure.value, f"{axis}_low": figure.ci_low, f"{axis}_high": figure.ci_high}
        row[f"{axis}_words"] = f"{figure.figure()} ({figure.bounds()})" if figure.bounds() else figure.figure()
    return row


def _axis(found: Choice, figure: Figure) -> dict[str, Any]:
    is_share = figure.unit == SHARE
    name = f"{figure.label} (%)" if is_share else figure.heading
    title = [*filter(None, (f"{name}: {figure.better} is better", messages.of_experiment(found.where(figure))))]
    scale = alt.Scale(zero=False, padding=PADDING, nice=False)
    return {"title": title, "scale": scale, "axis": number_axis(is_share=is_share)}


def _edge(rows: Sequence[dict[str, Any]], figures: Sequence[Figure]) -> list[dict[str, Any]]:
    """The options on the frontier that also lead in these two figures. Others are on it for other figures."""
    across, up = (1 if figure.better == "higher" else -1 for figure in figures)
    edge: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: (across * row["x"], up * row["y"]), reverse=True):
        if row["standing"] != BEATEN and (not edge or up * row["y"] > up * edge[-1]["y"]):
            edge.append(row)
    return edge
