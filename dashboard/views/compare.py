"""The Compare page: the verdict on two stored runs, and what else differs between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import streamlit as st

from bench.experiments.compare.historical import MEASURE_NOW
from bench.history.report_request import ReportRequest
from bench.regressions import causes
from bench.spec.errors import InputError
from bench.spec.quantities import DEFAULT_MARGIN
from bench.spec.registry import find_metric
from dashboard import navigation
from dashboard.components import comparison, url_state, widgets
from dashboard.components.download import download_button
from dashboard.data import runs
from dashboard.formatting import tables, words
from dashboard.state import client, may_change
from storage.records import Run

MAX_RUNS = 200


def render() -> None:
    st.title("Compare", anchor=False)
    newest = sorted(client().read(runs.search, status="succeeded", limit=20), key=lambda run: bool(run.exclusion))
    if len(newest) < 2:
        missing = "second run to compare with" if newest else "runs"
        widgets.keep_fresh(lambda: widgets.nothing_yet(missing), is_busy=False)
        return
    left, middle, right = st.columns([3, 2, 1])
    with left:
        text = url_state.text("Narrow the two lists", "find", placeholder="Benchmark, model, hardware, commit or label")
    with middle:
        chosen = url_state.text("Metrics", "metrics", placeholder="The usual ones; or ttft_ms, tpot_ms=10%")
    with right:
        margin = url_state.text("Margin", "margin", default=DEFAULT_MARGIN)
    listed = client().read(runs.search, text, widgets.zone(), status="succeeded", limit=MAX_RUNS)
    left, right = st.columns(2)
    with right:
        candidate = _choose_run("Candidate", listed, newest[0])
    with left:
        alike = (run for run in (*newest, *listed) if run.run_id != candidate.run_id and run.suite == candidate.suite)
        earlier = client().read(runs.last_of_workload, str(candidate.workload_id), precedes=candidate.place)
        usual = earlier or next(alike, newest[1])
        _let_baseline_follow(candidate, usual)
        baseline = _choose_run("Baseline", listed, usual)
    if len(listed) == MAX_RUNS:
        st.caption(f"The lists have the newest {MAX_RUNS} runs. Narrow them to reach older ones.")
    elif not listed:
        st.caption("No run matches, so the lists have only the two that are compared.")
    widgets.exclusion(baseline, "baseline")
    widgets.exclusion(candidate, "candidate")
    _verdict(baseline, candidate, margin, [word for word in chosen.split(",") if word.strip()])
    st.subheader("What else differs", anchor=False)
    if differing := causes.differences(baseline, candidate):
        widgets.html(tables.differences(differing, ("Baseline", "Candidate")))
    else:
        st.text("No recorded fact or setting.")
    if url_state.switch("Every result, side by side", "all"):
        _side_by_side(baseline, candidate)


def _let_baseline_follow(candidate: Run, usual: Run) -> None:
    """When the candidate changes, the baseline stays only if someone chose it and the two can be compared."""
    last_candidate, last_usual = st.session_state.get("compared", (candidate.run_id, None))
    st.session_state["compared"] = candidate.run_id, usual.run_id
    is_picked = last_candidate != candidate.run_id
    baseline = client().read(runs.find, st.query_params.get("baseline", "")) if is_picked else None
    if baseline and (baseline.run_id in (last_usual, candidate.run_id) or baseline.suite != candidate.suite):
        del st.query_params["baseline"]


def _choose_run(label: str, listed: Sequence[Run], default: Run) -> Run:
    parameter = label.lower()
    linked = client().read(runs.find, st.query_params.get(parameter, ""))
    if parameter in st.query_params and not linked:
        st.warning(f"The link's {parameter} is no run of this data directory.")
    labels = {run.run_id: widgets.run_label(run) for run in (*listed, linked or default)}
    chosen = url_state.choice(label, parameter, labels, default=(linked or default).run_id)
    st.query_params[parameter] = chosen
    return client().read(runs.find, chosen) or default  # a listed run lacks its facts


def _verdict(baseline: Run, candidate: Run, margin: str, metrics: list[str]) -> None:
    try:
        found = client().compare_runs(baseline.run_id, candidate.run_id, margin=margin, metrics=metrics)
    except InputError as error:
        widgets.notice("no verdict", "orange", words.capital(str(error)))
        return
    if MEASURE_NOW in found.warnings and may_change() and "import" not in (baseline.origin, candidate.origin):
        _offer_to_measure(baseline, candidate)
        found = replace(found, warnings=[each for each in found.warnings if each != MEASURE_NOW])
    comparison.show_verdict(found, candidate)
    request = ReportRequest(runs=[baseline.run_id, candidate.run_id], margin=margin, metrics=metrics)
    report = partial(client().report, request)
    with st.container(horizontal=True, vertical_alignment="center"):
        download_button("Download as a report", report, "comparison.html")
        widgets.run_link(baseline.run_id, "The baseline")
        widgets.run_link(candidate.run_id, "The candidate")


def _offer_to_measure(baseline: Run, candidate: Run) -> None:
    place = {"new": "comparison", "baseline_run": baseline.run_id, "candidate_run": candidate.run_id}
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        st.text("Stored runs cannot settle this. Measuring the two in turns needs no history.")
        st.page_link(navigation.page("experiments"), label="**Measure now**", query_params=place, icon=widgets.ARROW)


def _side_by_side(baseline: Run, candidate: Run) -> None:
    cells: dict[tuple[str, str], list[str]] = {}
    for side, run in enumerate((baseline, candidate)):
        for result in client().get_run(run.run_id).results:
            metric = find_metric(run, result.metric)
            row = cells.setdefault((words.heading(metric), words.point(result.params)), ["", ""])
            row[side] = words.estimate(result, metric)
    widgets.plain_table(("Metric", "At", "Baseline", "Candidate"), [(*key, *values) for key, values in cells.items()])
