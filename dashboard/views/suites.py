"""The Suites page: one run, drawn for its suite's question."""

import streamlit as st

from dashboard.components import url_state, widgets
from dashboard.data import runs
from dashboard.formatting import words
from dashboard.state import client
from dashboard.suite_views import findings
from dashboard.suite_views.shown import Shown

MAX_RUNS = 100


def render() -> None:
    st.title("Suites", anchor=False)
    if not (suites := client().read(runs.suites_with_results)):
        widgets.nothing_yet("results")
        return
    linked = client().read(runs.find, st.query_params.get("run", ""))
    linked = linked if linked and linked.status == "succeeded" else None
    if "run" in st.query_params and not linked:
        st.warning("The link names a run that has no results in this data directory. This is the latest that has.")
    options = {each: words.suite(each) for each in sorted(suites, key=findings.menu_position)}
    suite = url_state.tabs("suite", options, "run", *findings.PARAMETERS, default=linked.suite if linked else suites[0])
    found = {run.run_id: run for run in client().read(runs.search, suite=suite, status="succeeded", limit=MAX_RUNS)}
    if linked and linked.suite == suite:
        found[linked.run_id] = linked
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        newest_counted = next((key for key, each in found.items() if not each.exclusion), None)
        labels = {key: widgets.run_label(each) for key, each in found.items()}
        run = found[url_state.choice("Run", "run", labels, *findings.PARAMETERS, default=newest_counted)]
    with right, st.container(horizontal=True):
        widgets.run_link(run.run_id)
        widgets.trend_link(run.workload_id)
    widgets.exclusion(run)
    findings.show_finding(shown := Shown.of(run))
    findings.show_view(shown)
