"""The finding of a comparison."""

from typing import Any

import streamlit as st

from bench.experiments.compare.finding import Comparison
from dashboard.charts.changes import changes_chart
from dashboard.components import widgets
from dashboard.data import runs
from dashboard.formatting import messages, tables
from dashboard.state import client
from storage.records import Run


def show_finding(finding: dict[str, Any]) -> None:
    found = Comparison.from_json(finding)
    st.text(f"Candidate {found.candidate} against baseline {found.baseline}.")
    if not found.error and found.run_ids and (run := client().read(runs.find, found.run_ids[-1])):
        show_verdict(found, run)
    if found.differences:
        widgets.html(tables.differences(found.differences, ("Baseline", "Candidate")))


def show_verdict(found: Comparison, run: Run) -> None:
    """`run` is one of its runs, which declares the metrics."""
    widgets.notice(found.in_words(), tables.verdict_colour(found), found.error or found.basis_in_words())
    for message in found.failed_checks:
        widgets.notice("check failed", "red", messages.of_run(message, run))
    for message in found.warnings:
        widgets.notice("warning", "orange", messages.of_experiment(message, run))
    if found.rows:
        widgets.charts([changes_chart(found)])
        widgets.html(tables.verdicts(found, run))
    if not_judged := found.not_judged_in_words():
        st.text(messages.of_experiment(not_judged, run))
