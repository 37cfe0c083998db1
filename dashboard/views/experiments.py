"""The Experiments page: their list, or the one that the URL names, with its progress and its finding."""

import streamlit as st

from bench.service.records import ExperimentRecord
from bench.spec import display
from bench.spec.errors import NotFound
from dashboard import navigation
from dashboard.components import url_state, widgets
from dashboard.components.experiment import outcome, show_experiment
from dashboard.formatting import markup, words
from dashboard.state import client
from storage.records import PENDING

PAGE = 30


def render() -> None:
    if experiment_id := st.query_params.get("experiment"):
        try:
            _one(client().get_experiment(experiment_id))
        except NotFound:
            st.warning("There is no such experiment in this data directory. These are the ones that it has.")
        else:
            return
    st.title("Experiments", anchor=False)
    number = url_state.page_number()
    if not (listed := client().experiments(limit=PAGE + 1, offset=number * PAGE)) and not number:
        st.info("No experiments yet. `inferwatch compare` and `inferwatch bisect` start one, and so does an alert.")
        return

    def draw() -> None:
        rows = [_row(each) for each in client().experiments(limit=PAGE, offset=number * PAGE)]
        widgets.plain_table(("Experiment", "Outcome", "Started"), rows)

    widgets.keep_fresh(draw, is_busy=any(each.status in PENDING for each in listed))
    url_state.pager(number, len(listed) > PAGE)


def _one(experiment: ExperimentRecord) -> None:
    st.title(f"{experiment.kind.capitalize()} of {display.literal(experiment.benchmark)}", anchor=False)
    widgets.html(markup.quiet(f"Started {widgets.when(experiment.queued_at)} · experiment {experiment.experiment_id}"))
    show_experiment(experiment.experiment_id, in_full=True)
    with st.container(horizontal=True):
        st.page_link(navigation.page("experiments"), label="All experiments", icon=":material/arrow_back:")
        runs = {"find": experiment.experiment_id}
        st.page_link(navigation.page("runs"), label="Its runs", query_params=runs, icon=widgets.ARROW)


def _row(experiment: ExperimentRecord) -> tuple[str, ...]:
    name = markup.link(experiment.benchmark, "experiments", experiment=experiment.experiment_id)
    return (
        markup.over(name, f"{experiment.kind}, {display.count(len(experiment.run_ids), 'run')}"),
        markup.over(outcome(experiment), words.capital(experiment.error or experiment.progress or "")[:120]),
        widgets.when(experiment.queued_at),
    )
