"""The SQL page's chart hides no row."""

import math

from dashboard.charts.query import MAX_BARS, Plot, colour_sets, query_chart
from dashboard.charts.style import PALETTE
from storage.sandbox import Answer


def drawn(rows, marks="point", kind="INTEGER"):
    """Each chart's layer, with its rows and its note."""
    answer, plot = Answer(["x", "y", "g"], [kind, "DOUBLE", "VARCHAR"], rows, False), Plot(marks, "x", "y", "g")
    specs = [query_chart(answer, plot, groups).to_dict(validate=False) for groups in colour_sets(answer, plot)]
    return [
        spec["layer"][0] | {"note": spec["title"]["subtitle"], "rows": next(iter(spec["datasets"].values()))}
        for spec in specs
    ]


def test_a_drop_late_in_a_long_answer_is_drawn():
    (chart,) = drawn([[x, 100.0 if x < 4000 else 50.0, "a"] for x in range(5000)], "line")
    assert [row["y"] for row in chart["rows"]] == [100] * 4000 + [50] * 1000


def test_no_bar_covers_another():
    rows = [["2026-01-01", 9.0, "H100"], ["2026-01-01", 5.0, "A100"], ["2026-01-01", 4.0, "A100"]]
    (chart,) = drawn(rows, "bar", "DATE")
    assert len({row[chart["encoding"]["xOffset"]["field"]] for row in chart["rows"]}) == 3


def test_too_many_bars_become_points_with_a_word():
    (chart,) = drawn([[x, 1.0, "a"] for x in range(MAX_BARS + 1)], "bar")
    assert (chart["mark"]["type"], chart["note"]) == ("point", "drawn as points, since there are too many for bars")


def test_groups_never_share_a_colour_and_all_share_the_scale():
    charts = drawn([[0, float(group), f"{'long ' * 20}{group}"] for group in range(len(PALETTE) + 5)])
    assert [len(chart["encoding"]["color"]["scale"]["domain"]) for chart in charts] == [len(PALETTE), 5]
    assert charts[0]["encoding"]["y"]["scale"] == charts[1]["encoding"]["y"]["scale"]


def test_rows_that_cannot_be_drawn_are_counted():
    (chart,) = drawn([[0, 1.0, None], [1, math.inf, None], [2, None, None], [None, 1.0, None]])
    assert (len(chart["rows"]), chart["note"]) == (1, "3 rows without a finite value left out")
