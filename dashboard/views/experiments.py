"""The Experiments page: their list, a form that starts one, or the one that the URL names."""

import streamlit as st

from bench.experiments.choose.request import ChooseRequest
from bench.service.records import ExperimentRecord
from bench.spec import display
from bench.spec.errors import NotFound
from dashboard import navigation
from dashboard.components import experiment_forms, url_state, widgets
from dashboard.components.experiment import news, outcome, show_experiment
from dashboard.formatting import markup
from dashboard.state import client, may_change
from storage.records import PENDING

PAGE = 30


def render() -> None:
    kind = st.query_params.get("new", "")
    if experiment_id := st.query_params.get("experiment"):
        try:
            _one(client().get_experiment(experiment_id))
        except NotFound:
            st.warning("There is no such experiment in this data directory. These are the ones that it has.")
        else:
            if kind in experiment_forms.FORMS:  # the form that started it stays, so that Back finds what was typed
                with st.expander("Change it and start another"):
                    experiment_forms.show(kind)
            return
    if kind in experiment_forms.FORMS:
        st.title(f"New {kind}", anchor=False)
        experiment_forms.show(kind)
        _link_to_list()
        return
    st.title("Experiments", anchor=False)
    with st.container(horizontal=True):
        for kind in experiment_forms.FORMS if may_change() else ():
            st.page_link(
                navigation.page("experiments"), label=f"New {kind}", query_params={"new": kind}, icon=":material/add:"
            )
    number = url_state.page_number()
    if not (listed := client().experiments(limit=PAGE + 1, offset=number * PAGE)) and not number:
        st.info(
            "No experiments yet. They compare two variants, find the commit behind a change, or choose a deployment."
        )
        return

    def draw() -> None:
        rows = [_row(each) for each in client().experiments(limit=PAGE, offset=number * PAGE)]
        widgets.plain_table(("Experiment", "Outcome", "Started"), rows)

    widgets.keep_fresh(draw, is_busy=any(each.status in PENDING for each in listed))
    url_state.pager(number, len(listed) > PAGE)


def _one(experiment: ExperimentRecord) -> None:
    joint = "by" if experiment.kind == ChooseRequest.kind else "of"
    st.title(f"{experiment.kind.capitalize()} {joint} {display.literal(experiment.benchmark)}", anchor=False)
    widgets.html(markup.quiet(f"Started {widgets.when(experiment.queued_at)} · experiment {experiment.experiment_id}"))
    show_experiment(experiment.experiment_id, in_full=True)
    with st.container(horizontal=True):
        _link_to_list()
        runs = {"find": experiment.experiment_id}
        st.page_link(navigation.page("runs"), label="Its runs", query_params=runs, icon=widgets.ARROW)


def _link_to_list() -> None:
    st.page_link(navigation.page("experiments"), label="All experiments", icon=":material/arrow_back:")


def _row(experiment: ExperimentRecord) -> tuple[str, ...]:
    name = markup.link(experiment.benchmark, "experiments", experiment=experiment.experiment_id)
    return (
        markup.over(name, f"{experiment.kind}, {display.count(len(experiment.run_ids), 'run')}"),
        markup.over(outcome(experiment), news(experiment)[:120]),
        widgets.when(experiment.queued_at),
    )
