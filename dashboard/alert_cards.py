"""Alerts as the pages show them: in groups, one for each run that began a change."""

from collections.abc import Sequence

import streamlit as st

from bench.service import explaining, pins
from bench.service.alerting import FINAL
from bench.service.triage import MAX_NOTE
from bench.spec.display import literal, number, when
from bench.spec.errors import InputError
from bench.spec.registry import find_metric
from dashboard import widgets
from dashboard.charts import trend_chart
from dashboard.state import service
from storage import history, runs
from storage.records import OPEN, Alert, AlertState

MAX_LINES = 4
# Most pressing first.
COLOURS: dict[AlertState, widgets.Colour] = {
    "confirmed": "red",
    "suspected": "orange",
    "acknowledged": "blue",
    "accepted": "gray",
    "noise": "gray",
    "recovered": "green",
    "dismissed": "gray",
}
_ACTIONS = {
    "acknowledge": ("Acknowledge", "Someone is on it. It stays open until it recovers."),
    "accept": ("Accept as the new level", "The change is real and will stay. New outputs become the pinned ones."),
    "noise": ("Mark as noise", "There is no real change, so stop measuring it again."),
    "reopen": ("Reopen", "Take the decision back."),
}


def grouped(alerts: Sequence[Alert]) -> list[list[Alert]]:
    """The most pressing group first, and in each the most pressing, then the largest change."""
    groups: dict[str, list[Alert]] = {}
    for alert in alerts:
        groups.setdefault(alert.group, []).append(alert)
    ranked = [sorted(group, key=lambda alert: (_rank(alert), -_size(alert))) for group in groups.values()]
    return sorted(ranked, key=lambda group: _rank(group[0]) if group[0].state in OPEN else len(COLOURS))


def changed_outputs(improvement: Alert) -> Alert | None:
    run = runs.find(service().db, str(improvement.run_id))
    return pins.changed_outputs(service().db, run) if run else None


def line(alert: Alert, text: str) -> None:
    if alert.kind == "improvement":
        if changed := changed_outputs(alert):
            warning = f"{text} It may be no gain: see the alert on {changed.benchmark}."
            widgets.notice("outputs changed too", "orange", warning)
        else:
            widgets.notice("improvement", "green", text)
    else:
        widgets.notice(f"{alert.state} {alert.kind}", COLOURS[alert.state], text)


def summary(group: Sequence[Alert]) -> None:
    first = group[0]
    more = f" And {len(group) - 1} more from the same run." * (len(group) > 1)
    since = f", since {when(first.started_at)}" * bool(first.run_id)
    with st.container(horizontal=True):
        line(first, f"{first.benchmark}{since}: {first.message}{more}")
        if first.kind != "improvement":
            st.page_link("views/alerts.py", label="Details", query_params={"alert": first.alert_id}, icon=widgets.ARROW)
        elif run := runs.find(service().db, str(first.run_id)):
            widgets.trend_link(run.workload_id, first.metric)


def card(group: Sequence[Alert]) -> None:
    first, db = group[0], service().db
    run = runs.find(db, first.run_id) if first.run_id else None
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"#### {literal(first.benchmark)}", width="content")
            st.text(f"since {when(first.started_at)}", width="stretch")
            if run:
                widgets.trend_link(run.workload_id, first.metric)
                widgets.run_link(run.run_id, "First run")
        for alert in group[:MAX_LINES]:
            line(alert, alert.message)
        if rest := group[MAX_LINES:]:
            with st.expander(f"{len(rest)} more"):
                for alert in rest:
                    line(alert, alert.message)
        if run:
            left, right = st.columns(2, gap="large")
            metric = find_metric(run, str(first.metric))
            if points := history.points(db, str(first.series_id), confirmations=True):
                left.altair_chart(trend_chart(points, [first], metric), width="stretch")
            with right:
                _differences(group)
            if any(find_metric(run, str(alert.metric)).pinned for alert in group):
                _new_outputs(run.run_id)
        _triage(group)


def _differences(group: Sequence[Alert]) -> None:
    found = explaining.of_group(group)
    if found:
        rows = [(name, *map(explaining.fact_text, values)) for name, values in found.items()]
        with st.container(height=260 if len(rows) > 6 else "content", border=False):
            widgets.plain_table(("What changed", "Before", "After"), rows)
    else:
        st.text("There is no earlier run to compare it with." if found is None else explaining.NOTHING_DIFFERS)


def _new_outputs(run_id: str) -> None:
    """What accepting would pin."""
    changed = [each for each in runs.details(service().db, run_id) if each.kind == "pinned_divergence"]
    rows = [
        (
            each.case_id,
            each.data["pinned_output"],
            each.data["output"],
            number(each.data.get("margin")),
            each.data["verdict"],
        )
        for each in changed[:MAX_LINES]
    ]
    if rows:
        widgets.plain_table(("Prompt", "Pinned output", "New output", "Margin (nats)", "Verdict"), rows)
    if len(changed) > MAX_LINES:
        st.caption(f"{len(changed) - MAX_LINES} more are in the run's details.")


def _triage(group: Sequence[Alert]) -> None:
    for note in dict.fromkeys(alert.note for alert in group if alert.note):
        widgets.notice("note", "gray", note)
    undecided = [alert for alert in group if alert.state in OPEN]
    if not (chosen := undecided or [alert for alert in group if alert.state in FINAL]):
        return
    actions = ["acknowledge", "accept", "noise"] if undecided else ["reopen"]
    key = f"triage/{chosen[0].alert_id}"
    with (
        st.form(key, border=False, enter_to_submit=False),
        st.container(horizontal=True, vertical_alignment="bottom"),
    ):
        st.text_input("Note", key=f"{key}/note", max_chars=MAX_NOTE, placeholder="Note", label_visibility="collapsed")
        for action in actions:
            label, help = _ACTIONS[action]
            st.form_submit_button(label, help=help, on_click=_decide, args=(chosen, action, f"{key}/note"))


def _decide(group: Sequence[Alert], action: str, note_key: str) -> None:
    try:
        service().triage([alert.alert_id for alert in group], action, st.session_state[note_key])
    except InputError as error:  # it closed while the page was open
        widgets.notice("not saved", "red", str(error))


def _rank(alert: Alert) -> int:
    return list(COLOURS).index(alert.state)


def _size(alert: Alert) -> float:
    return abs(alert.value_after / alert.value_before - 1) if alert.value_before and alert.value_after else 0.0
