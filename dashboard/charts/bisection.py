"""The chart of a bisection: every run, over the revisions that were measured."""

from statistics import median

import altair as alt

from bench.experiments.bisect.finding import Bisection
from bench.spec.display import SHARE
from dashboard.charts.shapes import Axis
from dashboard.charts.style import BLUE, GREY, ORANGE, VERMILION, Chart, table, titled
from dashboard.formatting import messages
from storage.records import Commit

_COLOURS = {"before": BLUE, "candidate": VERMILION, "after": ORANGE, "measured": GREY}


def bisection_chart(found: Bisection) -> Chart | None:
    """Only measured revisions have a column, since those next to the culprit would otherwise overlap."""
    readings = sorted((each for each in found.readings if each.value is not None), key=lambda each: each.place)
    if not readings:
        return None
    is_share, candidates = found.unit == SHARE, set(found.candidates)
    unit = "%" if is_share else found.unit
    y = Axis("Passed" if found.is_check else f"{found.label} ({unit})" if unit else found.label, is_share, False)
    parent = next((each.place for each in readings if each.revision == found.parent), None)
    rows, values = [], dict[str, list[float]]()
    for each in readings:
        name = f"{each.place}: {Commit(each.revision).short[: 7 if len(each.revision) >= 40 else None]}"
        side = "candidate" if each.revision in candidates else "after" if each.place > (parent or 0) else "before"
        value = each.value or 0.0
        side = "measured" if parent is None else side
        rows.append({"name": name, "value": value, "side": side, "words": y.words(value), "run": each.run_id})
        values.setdefault(name, []).append(value)
    x = alt.X(
        "name:N",
        sort=list(values),
        title="Revision, counted from the good one",
        axis=alt.Axis(labelAngle=-40, labelOverlap=False),
    )
    sides = [side for side in _COLOURS if any(row["side"] == side for row in rows)]
    colour = alt.Color(
        "side:N",
        scale=alt.Scale(domain=sides, range=[_COLOURS[side] for side in sides]),
        legend=alt.Legend(orient="bottom", title=None, symbolOpacity=1) if sides[1:] else None,
    )
    tips = [
        alt.Tooltip("name:N", title="Revision"),
        alt.Tooltip("words:N", title=y.title),
        alt.Tooltip("run:N", title="Run"),
    ]
    dots = table(rows).mark_point(filled=True, size=55, opacity=0.65)
    medians = table([{"name": name, "value": median(own)} for name, own in values.items()])
    layers = [
        dots.encode(x=x, y=alt.Y("value:Q", **y.options()), color=colour, tooltip=tips),
        medians.mark_tick(color=GREY, thickness=2, size=24).encode(x=x, y=alt.Y("value:Q", **y.options())),
    ]
    return titled(layers, f"{found.label} by revision", [messages.of_experiment(found.at)], 240)
