"""Is it smarter, and at what price?"""

import streamlit as st

from bench.suites.lookahead.settings import GREEDY
from dashboard.charts.shapes import Axis, Bar, Spot, curves, intervals
from dashboard.charts.style import Chart, reference_line
from dashboard.components import url_state, widgets
from dashboard.formatting import words
from dashboard.suite_views.answers import FLOOR, PAGE, answer, floor, problem
from dashboard.suite_views.shown import NO_TEXT, Shown, point_without
from storage.records import Detail, Params

_COSTS = {"forward_passes": "Forward passes", "seconds_per_problem": "Seconds", "tokens_per_problem": "Output tokens"}


def show(shown: Shown) -> None:
    if costs := {name: label for name, label in _COSTS.items() if shown.known(name)}:
        widgets.charts([_against_cost(shown, url_state.tabs("cost", costs)), _gains(shown)])
    shown.figures()
    _problems(shown)


def _short(params: Params) -> str:
    """The label that tells an arm from the others of its method."""
    return (
        f"{params['branches']}x{params['depth']}"
        if "depth" in params
        else f"of {params['votes']}"
        if "votes" in params
        else ""
    )


def _against_cost(shown: Shown, cost: str) -> Chart:
    spots = [
        Spot(
            words.point({"method": r.params["method"]}),
            shown.value(cost, r.params) or 0,
            value,
            r.ci_low,
            r.ci_high,
            _short(r.params),
        )
        for r, value in shown.known("accuracy", without="category")
    ]
    layers = curves(spots, shown.axis(cost), shown.axis("accuracy"), joined=False)
    return shown.chart(
        [*reference_line(FLOOR, y=floor(shown)), *layers], "Accuracy against cost", "upper left is better"
    )


def _gains(shown: Shown) -> Chart | None:
    found = shown.known("accuracy_gain", without="category")
    if not (
        bars := [Bar(words.capital(words.point(r.params)), "all", value, r.ci_low, r.ci_high) for r, value in found]
    ):
        return None
    layers, height = intervals(bars, Axis("Gain over greedy (points)", is_share=True), ("greedy", 0))
    return shown.chart(layers, "Gain on the same problems", "higher is better", max(280, height))


def _problems(shown: Shown) -> None:
    arms: dict[str, dict[str, Detail]] = {}
    for detail in shown.details("answer"):
        arms.setdefault(point_without({"method": detail.arm, **detail.params}, "category"), {})[detail.case_id] = detail
    greedy = arms.pop(GREEDY.label, {})
    if not greedy or not arms or not all("correct" in each.data for each in greedy.values()):
        return
    st.subheader("Problems won and lost", anchor=False)
    left, right = st.columns([1, 2], vertical_alignment="bottom")
    with left:
        names = sorted(arms, key=lambda name: (not name.startswith("look"), name))
        name = url_state.choice("Against greedy", "at", {each: words.capital(each) for each in names}, "page")
    kinds = {(True, False): "won", (False, True): "lost", (True, True): "right", (False, False): "wrong"}
    groups: dict[str, list[tuple[Detail, Detail]]] = {kind: [] for kind in kinds.values()}
    for case, own in arms[name].items():
        groups[kinds[own.data["correct"], greedy[case].data["correct"]]].append((greedy[case], own))
    with right:
        labels = {"won": "Won", "lost": "Lost", "right": "Both right", "wrong": "Both wrong"}
        kind = url_state.tabs("cases", {key: f"{label} ({len(groups[key])})" for key, label in labels.items()}, "page")
    if not shown.has_text or not groups[kind]:
        st.text("None." if shown.has_text else NO_TEXT)
        return
    rows = [(problem(pair[0]), *map(answer, pair)) for pair in url_state.paged(groups[kind], PAGE)]
    widgets.plain_table(("Problem", "Greedy", words.capital(name)), rows, even=True)
