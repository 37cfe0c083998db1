"""An incident as a card, with its chart, its causes and its triage."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from bench.regressions import causes
from bench.regressions.triage import MAX_NOTE
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from bench.spec.registry import find_metric
from dashboard import navigation
from dashboard.charts import legend
from dashboard.charts.plot import as_html
from dashboard.charts.trend import trend_chart
from dashboard.components import incident_commits, incident_lines, widgets
from dashboard.components.failures import guarded
from dashboard.data import incidents, runs, trends
from dashboard.data.incidents import Described
from dashboard.formatting import tables, words
from dashboard.state import client, may_change
from dashboard.suite_views.numerics import pinned_answers
from dashboard.suite_views.shown import Shown
from storage.records import FINAL, OPEN, Alert, Incident, Run

MAX_LINES = 4
_ACTIONS = {
    "note": ("Add the note", "Changes nothing else."),
    "acknowledge": ("Acknowledge", "Someone is on it. It stays open until it recovers."),
    "accept": ("Accept as the new level", "The change is real and will stay. New outputs become the pinned ones."),
    "noise": ("Mark as noise", "There is no real change, so stop measuring it again. If it lasts, it is reopened."),
    "reopen": ("Reopen", "Take the decision back."),
}
_REFUSED = "triage/refused"  # in the session's state: the incident on which a decision was not saved, and why


def refused() -> tuple[str, str] | None:
    """The incident on which this visitor's last decision was not saved, and the reason. It is given once."""
    found: tuple[str, str] | None = st.session_state.pop(_REFUSED, None)
    return found


def card(shown: Described, refusal: str = "") -> None:
    incident, first, group = shown.incident, shown.lead, shown.incident.alerts
    run = client().read(runs.find, first.run_id) if first.run_id else None
    with st.container(border=True):
        incident_lines.draw([incident_lines.line(shown)])
        if rest := [(incidents.state_tag(alert), shown.message(alert)) for alert in group[1:]]:
            with st.expander(f"{len(rest)} more from the same change", expanded=len(rest) < MAX_LINES):
                incident_lines.draw(rest)
        with st.container(horizontal=True, vertical_alignment="center"):
            if run:
                place = incident_lines.place_on_trends(shown)
                st.page_link(
                    navigation.page("trends"), label="Trends", query_params=place, icon=":material/show_chart:"
                )
                widgets.run_link(run.run_id, "First run")
            _run_again(first, run, f"again/{incident.incident_id}")
        if run:
            _evidence(group, run)
            incident_commits.show(incident, run)
        if incident.decisions:
            widgets.html(incidents.history_table(incident, widgets.zone()))
        if refusal:
            widgets.notice("not saved", "red", words.capital(refusal))
        if may_change():
            _triage(incident)


def _run_again(alert: Alert, run: Run | None, key: str) -> None:
    if run:
        widgets.again_button(client().read(runs.last_of_workload, str(run.workload_id)) or run, key)
    elif alert.benchmark in client().config().benchmarks:
        widgets.start_button("Run again", RunRequest(benchmark=alert.benchmark), key)


def _evidence(group: Sequence[Alert], run: Run) -> None:
    metric = find_metric(run, str(group[0].metric))
    left, right = st.columns(2, gap="large")
    if (line := client().read(trends.load_line, run, str(group[0].series_id), run.benchmark)).points:
        title = client().read(trends.title, group[0], metric)
        marks = client().read(trends.upgrades, str(run.workload_id))
        with left:
            widgets.html(as_html(trend_chart([line], metric, title, widgets.zone(), marks)))
            widgets.html(legend.of_marks([line], metric, marks))
    with right:
        if found := causes.of_alerts(group):
            with st.container(height=320 if len(found) > 7 else "content", border=False):
                widgets.html(tables.differences(found))
        else:
            st.text("There is no earlier run to compare it with." if found is None else causes.NOTHING_DIFFERS)
    if any(find_metric(run, str(alert.metric)).pinned for alert in group):  # what accepting would pin
        pinned_answers(Shown.of(run), everything=False)


def _triage(incident: Incident) -> None:
    """The buttons carry the revision that is on the page. Enter presses the first, which only adds the note."""
    when_closed = ["reopen"] if incident.state in FINAL else []
    actions = ["acknowledge", "accept", "noise"] if incident.state in OPEN else when_closed
    key, state = f"triage/{incident.incident_id}", st.session_state
    if state.pop(f"{key}/saved", False):
        state[f"{key}/note"] = ""
    with st.form(key, border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Note", key=f"{key}/note", max_chars=MAX_NOTE, placeholder="Note", label_visibility="collapsed")
        for action in ("note", *actions):
            (label, help), button = _ACTIONS[action], f"{key}/{incident.revision}/{action}"
            decide = partial(_decide, incident, action, key)
            is_pressed = st.form_submit_button(label, help, key=button, on_click=guarded(decide))
            if is_pressed and f"{key}/drawn" not in state:  # a restarted service had no callback for it yet
                guarded(decide)()
                st.rerun()
    state[f"{key}/drawn"] = True


def _decide(incident: Incident, action: str, key: str) -> None:
    try:
        client().decide(incident.incident_id, action, st.session_state[f"{key}/note"], revision=incident.revision)
    except InputError as error:  # the typed note stays in its field
        st.session_state[_REFUSED] = incident.incident_id, str(error)
    else:
        st.session_state[f"{key}/saved"] = True
