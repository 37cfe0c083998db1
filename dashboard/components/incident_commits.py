"""On an incident's card: the commits that came with it, their bisection, and the button that starts one."""

import streamlit as st

from bench.experiments.bisect.plan import alert_to_bisect
from bench.experiments.bisect.request import BisectRequest
from bench.regressions import causes
from bench.spec.display import count
from bench.spec.errors import InputError, RunError
from dashboard.components import bisection, widgets
from dashboard.components.experiment import show_experiment
from dashboard.data import incidents
from dashboard.formatting import words
from dashboard.state import client, may_change
from storage.errors import StorageError
from storage.records import PENDING, Incident, Run

ALWAYS_LISTED = 5


def show(incident: Incident, run: Run) -> None:
    about = client().read(incidents.experiments_on, incident)
    bisections = [each for each in about if each.kind == BisectRequest.kind]
    named = [each for each in bisections if each.verdict == "found"]
    running = [each for each in about if each.status in PENDING and each.variants]
    for experiment in running or named[-1:] or bisections[-1:]:
        if experiment.kind != BisectRequest.kind:
            st.text("Its two commits are being measured in turns.")
        show_experiment(experiment.experiment_id, in_full=experiment.kind == BisectRequest.kind)
    if incident.cause and not any(each.verdict for each in bisections):
        widgets.notice("measured in turns", "blue", incident.cause)
    commits, total = causes.commits_of(incident.alerts)
    if commits:
        is_open = total <= ALWAYS_LISTED and not incident.culprit
        with st.expander(f"{count(total, 'commit')} came with it", expanded=is_open):
            bisection.show_commits(commits, total)
    if alert_to_bisect(incident) and not running and not run.import_id and may_change():
        _button(incident, run, is_again=bool(bisections))


def _button(incident: Incident, run: Run, *, is_again: bool) -> None:
    environment = client().config().environments.get(run.settings.get("environment", ""))
    if not (environment and environment.build):
        st.caption("To have the commit found, give the run's environment a `checkout` and a `build` command.")
    elif st.button(
        "Bisect again" if is_again else "Bisect", f"bisect/{incident.incident_id}", icon=":material/search:"
    ):
        try:
            client().start_experiment(BisectRequest(incident.incident_id))
        except (InputError, RunError, StorageError) as error:
            widgets.notice("not started", "red", words.capital(str(error)))
        else:
            st.rerun()
