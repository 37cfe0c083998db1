"""An experiment: its verdict, or its progress and a button that cancels it; and the view of its finding."""

from collections.abc import Callable
from typing import Any

import streamlit as st
from markupsafe import Markup

from bench.experiments.bisect.request import BisectRequest
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import CompareRequest
from bench.service.records import ExperimentRecord
from bench.spec import display
from bench.spec.errors import InputError, NotFound
from dashboard.components import bisection, choice, comparison, widgets
from dashboard.formatting import markup, messages, tables, words
from dashboard.state import client, may_change
from storage.records import PENDING

# By kind of experiment, what draws its finding.
VIEWS: dict[str, Callable[[dict[str, Any]], None]] = {
    CompareRequest.kind: comparison.show_finding,
    ChooseRequest.kind: choice.show_finding,
    BisectRequest.kind: bisection.show_finding,
}


def show_experiment(experiment_id: str, *, in_full: bool = False) -> None:
    """`in_full` is with its finding, and otherwise it is one line with a link."""
    try:
        experiment = client().get_experiment(experiment_id)
    except NotFound:  # the run was imported without it
        widgets.notice("experiment", "gray", f"Part of the experiment {experiment_id}, which is not stored here.")
        return

    def draw(current: ExperimentRecord) -> None:
        view = VIEWS.get(current.kind) if in_full and current.finding else None
        if not view or current.status != "succeeded":
            _summary(current, has_link=not in_full)
        if view and current.finding:
            view(current.finding)

    if experiment.status not in PENDING:
        draw(experiment)
        return
    widgets.keep_fresh(lambda: draw(client().get_experiment(experiment_id)), is_busy=True)
    if may_change() and st.button("Cancel the experiment", key=f"cancel/{experiment_id}"):
        try:
            client().cancel_experiment(experiment_id)
        except InputError as error:
            widgets.notice("not cancelled", "red", words.capital(str(error)))
        else:
            st.rerun()


def outcome(experiment: ExperimentRecord) -> Markup:
    """An experiment that failed or was cancelled shows that, and not the verdict that it had reached by then."""
    if experiment.status != "succeeded" or not experiment.verdict:
        return markup.tag(f"experiment {experiment.status}", markup.STATUS_COLOURS[experiment.status])
    if experiment.kind == CompareRequest.kind and experiment.finding:  # the verdict alone would hide a failed check
        found = Comparison.from_json(experiment.finding)
        return markup.tag(f"candidate: {found.in_words()}", tables.verdict_colour(found))
    return markup.tag(f"verdict: {experiment.verdict}")


def news(experiment: ExperimentRecord) -> str:
    """Why it stopped, or what it is doing."""
    return words.capital(messages.of_experiment(experiment.error) if experiment.error else experiment.progress or "")


def _summary(experiment: ExperimentRecord, *, has_link: bool) -> None:
    name = f"{experiment.experiment_id} ({experiment.kind}, {display.count(len(experiment.run_ids), 'run')})"
    link = ["Part of the experiment", markup.link(name, "experiments", experiment=experiment.experiment_id)]
    about = markup.joined([*(link if has_link else ()), outcome(experiment)], " ")
    widgets.html(markup.joined([about, news(experiment)], " · "))
