"""For each suite, the view that answers its question. Any other suite gets its headline figures alone."""

from collections.abc import Callable

import streamlit as st

from bench.spec.registry import find_metric
from dashboard import tables, widgets
from dashboard.state import service
from dashboard.suite_views import lookahead, numerics, retrieval, speculative, throughput
from dashboard.suite_views.shown import Shown
from storage import history
from storage.records import Run

PARAMETERS = ("at", "cost", "cases", "query", "page", "flips")  # of the URL, which the views use
_VIEWS: dict[str, Callable[[Shown], None]] = {
    "throughput": throughput.show,
    "speculative": speculative.show,
    "lookahead": lookahead.show,
    "retrieval": retrieval.show,
    "numerics": numerics.show,
}


def place(suite: str) -> int:
    return [*_VIEWS, suite].index(suite)


def show(run: Run) -> None:
    results = [result for _, result in history.results(service().db, run.run_id)]
    widgets.verdicts(run)
    for table in tables.results(run, [each for each in results if find_metric(run, each.metric, each.params).headline]):
        widgets.html(table)
    st.caption("Under each figure, and as a whisker in each chart: its 95% interval within this run.")
    if view := _VIEWS.get(run.suite):
        view(Shown(run, results))
