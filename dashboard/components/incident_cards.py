"""An incident as a line, or as a card with its chart, its causes and its triage."""

from collections.abc import Sequence

import streamlit as st

from bench.regressions import causes
from bench.regressions.triage import DONE, MAX_NOTE
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from bench.spec.registry import find_metric
from dashboard.charts.trend import trend_chart
from dashboard.components import incident_commits, widgets
from dashboard.components.failures import guarded
from dashboard.data import incidents, runs, trends
from dashboard.formatting import markup, tables, words
from dashboard.state import client, may_change
from dashboard.suite_views.numerics import pinned_answers
from dashboard.suite_views.shown import Shown
from storage.records import FINAL, OPEN, Alert, Incident, Run

MAX_LINES = 4
MAX_CAUSES = 3  # in a line
_ACTIONS = {
    "note": ("Add the note", "Changes nothing else."),
    "acknowledge": ("Acknowledge", "Someone is on it. It stays open until it recovers."),
    "accept": ("Accept as the new level", "The change is real and will stay. New outputs become the pinned ones."),
    "noise": ("Mark as noise", "There is no real change, so stop measuring it again. If it lasts, it is reopened."),
    "reopen": ("Reopen", "Take the decision back."),
}
_REFUSED = "triage/refused"  # in the session's state: the incident on which a decision was not saved, and why


def summary(incident: Incident) -> tuple[str, str]:
    """The two cells of an incident's line: its state, and what happened and why."""
    first, others = incident.alerts[0], len(incident.alerts) - 1
    if first.kind != "improvement":
        name = markup.link(first.benchmark, "alerts", alert=first.alert_id)
    else:
        workload = client().read(incidents.workload_of, first)
        name = markup.link(first.benchmark, "trends", workload=workload, metric=first.metric)
    text = first.message
    if others:
        text += f" And {others} more from the same change."
    if first.kind == "improvement" and (changed := client().read(incidents.changed_outputs, first)):
        text += f" It may be no gain: see the alert on {changed.benchmark}."
    about = [words.capital(incidents.period(incident, widgets.zone())) if first.run_id else "", _causes(incident)]
    about += (f"{DONE[last.action]} on {widgets.when(last.decided_at)}" for last in incident.decisions[-1:])
    about += [f"note: {each.note}" for each in incident.decisions if each.note][-1:]
    state = client().read(incidents.state_tag, first)
    return state, markup.over(markup.joined([name, text], " · "), " · ".join(filter(None, about)))


def _causes(incident: Incident) -> str:
    if incident.culprit:
        return f"caused by {incident.culprit.in_words()}"
    if not (found := causes.of_alerts(incident.alerts)):
        return "" if found is None else "nothing recorded changed with it"
    texts = [f"{words.name(name)} {words.from_to(old, new)}" for name, (old, new) in list(found.items())[:MAX_CAUSES]]
    if len(found) > MAX_CAUSES:
        texts.append(f"and {len(found) - MAX_CAUSES} more")
    return f"changed with it: {'; '.join(texts)}"


def summaries(listed: Sequence[Incident]) -> None:
    if listed:
        widgets.plain_table((), [summary(each) for each in listed], even=True, first="11rem")


def refused() -> tuple[str, str] | None:
    """The incident on which this visitor's last decision was not saved, and the reason. It is given once."""
    found: tuple[str, str] | None = st.session_state.pop(_REFUSED, None)
    return found


def card(incident: Incident, refusal: str = "") -> None:
    group, first = incident.alerts, incident.alerts[0]
    run = client().read(runs.find, first.run_id) if first.run_id else None
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            widgets.html(markup.heading(first.benchmark, incidents.period(incident, widgets.zone())))
            if run:
                widgets.trend_link(run.workload_id, first.metric)
                widgets.run_link(run.run_id, "First run")
            if request := _request_to_repeat(first, run):
                widgets.start_button("Run again", request, f"again/{incident.incident_id}")
        lines = [(client().read(incidents.state_tag, alert), alert.message) for alert in group]
        widgets.plain_table((), lines[:MAX_LINES], even=True, first="11rem")
        if rest := lines[MAX_LINES:]:
            with st.expander(f"{len(rest)} more"):
                widgets.plain_table((), rest, even=True, first="11rem")
        if run:
            _evidence(group, run)
            incident_commits.show(incident, run)
        if incident.decisions:
            widgets.html(incidents.history_table(incident, widgets.zone()))
        if refusal:
            widgets.notice("not saved", "red", words.capital(refusal))
        if may_change():
            _triage(incident)


def _request_to_repeat(alert: Alert, run: Run | None) -> RunRequest | None:
    if run and run.origin == "import":
        return None
    if run:
        return RunRequest.repeating(client().read(runs.last_of_workload, str(run.workload_id)) or run)
    return RunRequest(benchmark=alert.benchmark) if alert.benchmark in client().config().benchmarks else None


def _evidence(group: Sequence[Alert], run: Run) -> None:
    metric = find_metric(run, str(group[0].metric))
    left, right = st.columns(2, gap="large")
    if (line := client().read(trends.load_line, run, str(group[0].series_id), run.benchmark)).points:
        title = client().read(trends.title, group[0], metric)
        marks = client().read(trends.upgrades, str(run.workload_id))
        with left:
            widgets.charts([trend_chart([line], metric, title, widgets.zone(), marks)])
    with right:
        if found := causes.of_alerts(group):
            with st.container(height=320 if len(found) > 7 else "content", border=False):
                widgets.html(tables.differences(found))
        else:
            st.text("There is no earlier run to compare it with." if found is None else causes.NOTHING_DIFFERS)
    if any(find_metric(run, str(alert.metric)).pinned for alert in group):  # what accepting would pin
        pinned_answers(Shown(run, ()), everything=False)


def _triage(incident: Incident) -> None:
    """The buttons carry the revision that is on the page. Enter presses the first, which only adds the note."""
    when_closed = ["reopen"] if incident.state in FINAL else []
    actions = ["acknowledge", "accept", "noise"] if incident.state in OPEN else when_closed
    key = f"triage/{incident.incident_id}"
    with st.form(key, border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Note", key=f"{key}/note", max_chars=MAX_NOTE, placeholder="Note", label_visibility="collapsed")
        for action in ("note", *actions):
            label, help = _ACTIONS[action]
            st.form_submit_button(label, help=help, on_click=guarded(_decide), args=(incident, action, f"{key}/note"))


def _decide(incident: Incident, action: str, note_key: str) -> None:
    try:
        client().decide(incident.incident_id, action, st.session_state[note_key], revision=incident.revision)
    except InputError as error:  # the typed note stays in its field
        st.session_state[_REFUSED] = incident.incident_id, str(error)
    else:
        st.session_state[note_key] = ""
