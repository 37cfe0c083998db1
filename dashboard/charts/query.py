"""A quick chart of a query's answer. It draws every row that has a value, and says how many have none."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import altair as alt

from bench.history.sql_output import cell_text
from bench.spec.display import count
from dashboard.charts.style import PALETTE, Chart, colour_by, number_axis, table, titled
from storage.sandbox import Answer

MAX_BARS = 300  # more would be thinner than a pixel


@dataclass(frozen=True)
class Plot:
    """`x`, `y` and `group` name columns."""

    marks: str  # point, line or bar
    x: str
    y: str
    group: str = ""


def cells(answer: Answer, column: str) -> list[Any]:
    index = answer.columns.index(column)
    return [row[index] for row in answer.rows]


def numeric_columns(answer: Answer) -> list[str]:
    kinds = {name: set(map(type, cells(answer, name))) - {type(None)} for name in answer.columns}
    return [name for name, own in kinds.items() if own and own <= {int, float}]


def time_columns(answer: Answer) -> list[str]:
    kinds = zip(answer.columns, answer.types, strict=True)
    return [name for name, kind in kinds if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]")]


def colour_sets(answer: Answer, plot: Plot) -> list[list[str]]:
    """The groups, as many to a chart as there are colours."""
    groups = list(dict.fromkeys(_groups(answer, plot)))
    return [groups[start : start + len(PALETTE)] for start in range(0, len(groups), len(PALETTE))]


def query_chart(answer: Answer, plot: Plot, groups: list[str]) -> Chart:
    """Draws those groups, on the scale of all of them."""
    scale = "T" if plot.x in time_columns(answer) else "Q" if plot.x in numeric_columns(answer) else "N"
    across = cells(answer, plot.x) if scale != "N" else list(map(_text, cells(answer, plot.x)))
    # Under names of our own: Vega would read the user's as paths.
    triples = zip(across, cells(answer, plot.y), _groups(answer, plot), strict=True)
    everything = [{"x": x, "y": y, "group": group} for x, y, group in triples]
    values = [0, *(row["y"] for row in everything if _is_drawable(row["y"]))]
    own = [row for row in everything if row["group"] in groups]
    rows = [row for row in own if _is_drawable(row["x"]) and _is_drawable(row["y"])]
    notes = [f"{count(len(own) - len(rows), 'row')} without a finite value left out" if len(rows) < len(own) else ""]
    if len(groups) < (total := len({row["group"] for row in everything})):
        notes.append(f"{len(groups)} of {total:,} groups")
    marks, offset = plot.marks, {}
    if marks == "bar":
        bars = _side_by_side(rows if scale == "N" else sorted(rows, key=lambda row: row["x"]), groups)
        if len({bar["x"] for bar in bars}) * len({bar["slot"] for bar in bars}) <= MAX_BARS:
            rows, scale, offset = bars, "N", {"xOffset": "slot:O"}
        else:
            marks = "point"
            notes.append("drawn as points, since there are too many for bars")
    if scale == "T" and answer.types[answer.columns.index(plot.x)] not in ("DATE", "TIMESTAMP WITH TIME ZONE"):
        rows = [row | {"x": f"{row['x']}Z"} for row in rows]
    look: dict[str, Any] = {"point": len(rows) <= MAX_BARS} if marks == "line" else {"filled": True, "opacity": 1}
    chart = getattr(table(rows), f"mark_{marks}")(**look).encode(
        x=alt.X(
            f"x:{scale}",
            title=plot.x,
            sort=None if scale == "N" else "ascending",
            axis=alt.Axis(tickCount=8, labelLimit=200, labelOverlap=True),
            scale=alt.Scale(type="utc") if scale == "T" else alt.Undefined,
        ),
        y=alt.Y(
            "y:Q",
            title=plot.y,
            axis=number_axis(),
            stack=None,
            scale=alt.Scale(domain=[min(values), max(values)], nice=True),
        ),
        color=colour_by("group", groups),
        tooltip=[
            alt.Tooltip("x:Q" if scale == "Q" else "x:N", title=plot.x),
            alt.Tooltip("y:Q", title=plot.y),
            *([alt.Tooltip("group:N", title=plot.group)] if plot.group else []),
        ],
        **offset,
    )
    return titled([chart], f"{plot.y} by {plot.x}", notes)


def _side_by_side(rows: list[dict[str, Any]], groups: list[str]) -> list[dict[str, Any]]:
    """Gives each bar of one x a slot of its own, so that none covers another."""
    seen, bars = Counter[tuple[Any, str]](), []
    for row in rows:
        seen[key := (row["x"], row["group"])] += 1
        bars.append(row | {"slot": groups.index(row["group"]) * len(rows) + seen[key]})
    return bars


def _groups(answer: Answer, plot: Plot) -> list[str]:
    return list(map(_text, cells(answer, plot.group))) if plot.group else [""] * len(answer.rows)


def _text(cell: object) -> str:
    return "NULL" if cell is None else cell_text(cell)


def _is_drawable(cell: object) -> bool:
    return math.isfinite(cell) if isinstance(cell, float) else cell is not None
