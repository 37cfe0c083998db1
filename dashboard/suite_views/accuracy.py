"""How many problems were answered correctly, and what became of the others?"""

import streamlit as st

from dashboard.charts.shapes import Bar, intervals
from dashboard.charts.style import Chart
from dashboard.components import url_state, widgets
from dashboard.formatting import words
from dashboard.suite_views.answers import FLOOR, PAGE, answer, floor, problem
from dashboard.suite_views.shown import NO_TEXT, Shown
from storage.records import Detail

_OUTCOMES = {"wrong": "Wrong", "cut_off": "Cut off", "unanswered": "No answer", "right": "Right"}


def show(shown: Shown) -> None:
    if shown.known("accuracy"):
        widgets.charts([_by_category(shown)])
    shown.figures()
    _problems(shown)


def _by_category(shown: Shown) -> Chart:
    found = sorted(shown.known("accuracy"), key=lambda each: bool(each[0].params))
    bars = [
        Bar(f"{words.point(r.params) or 'All problems'} ({r.n})", "all", value, r.ci_low, r.ci_high)
        for r, value in found
    ]
    layers, height = intervals(bars, shown.axis("accuracy"), (FLOOR, floor(shown)))
    return shown.chart(layers, "Accuracy by category" if len(bars) > 1 else "Accuracy", "higher is better", height)


def _outcome(detail: Detail) -> str:
    data = detail.data
    if data["correct"] or data["cut_off"]:
        return "right" if data["correct"] else "cut_off"
    return "unanswered" if data["extracted"] is None else "wrong"


def _problems(shown: Shown) -> None:
    if not (answers := shown.details("answer")):
        return
    st.subheader("Problems and replies", anchor=False)
    if not shown.has_text:
        st.text(NO_TEXT)
        return
    groups = {name: found for name in _OUTCOMES if (found := [each for each in answers if _outcome(each) == name])}
    name = url_state.tabs("cases", {key: f"{_OUTCOMES[key]} ({len(group)})" for key, group in groups.items()}, "page")
    rows = [(problem(each), answer(each)) for each in url_state.paged(groups[name], PAGE)]
    widgets.plain_table(("Problem", "Reply"), rows, even=True)
