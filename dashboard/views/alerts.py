"""The Regressions page: open incidents with their evidence and triage, then improvements and closed incidents."""

from collections.abc import Sequence
from datetime import timedelta

import streamlit as st

from dashboard import navigation
from dashboard.components import incident_cards, widgets
from dashboard.components.failures import guarded
from dashboard.data import incidents
from dashboard.state import client, may_change
from storage.records import Delivery, now

MAX_CARDS = 4
MAX_LINES = 30


def render() -> None:
    st.title("Regressions", anchor=False)
    refused_id, refusal = incident_cards.refused() or ("", "")
    if alert_id := st.query_params.get("alert"):
        if incident := client().read(incidents.find, alert_id):
            incident_cards.card(incident, refusal)
            st.page_link(navigation.page("alerts"), label="All incidents", icon=":material/arrow_back:")
            return
        st.warning("There is no such alert in this data directory. These are the incidents that it has.")
    if undelivered := client().read(incidents.undelivered_notices):
        _undelivered(undelivered)
    _open_incidents(refused_id, refusal)
    if better := client().read(incidents.improvements, now() - timedelta(days=30)):
        st.subheader("Improvements in the last 30 days", anchor=False)
        incident_cards.summaries(better[:MAX_LINES])
    closed, dismissed = client().read(incidents.closed_and_dismissed, MAX_LINES)
    if closed:
        st.subheader("Closed", anchor=False)
        incident_cards.summaries(closed)
    if dismissed:
        with st.expander("Suspicions that later runs did not bear out"):
            incident_cards.summaries(dismissed)


def _undelivered(deliveries: Sequence[Delivery]) -> None:
    st.subheader("Notices that have not arrived", anchor=False)
    rows = [
        (each.title, each.target, str(each.attempts), widgets.when(each.next_try_at) or "given up", str(each.error))
        for each in deliveries
    ]
    widgets.plain_table(("Notice", "To", "Tries", "Next try", "Why"), rows)
    if may_change():
        st.button(
            "Send them again now", on_click=guarded(client().send_notices_again), disabled=not client().config().notify
        )


def _open_incidents(refused_id: str, refusal: str) -> None:
    """An incident on which a decision was not saved keeps its card, even if it has closed meanwhile."""
    listed = client().incidents()
    cards = listed[:MAX_CARDS]
    is_missing = refused_id and refused_id not in {each.incident_id for each in cards}
    if is_missing and (refused := client().read(incidents.find, refused_id)):
        cards.insert(0, refused)
    for each in cards:
        incident_cards.card(each, refusal if each.incident_id == refused_id else "")
    if not listed:
        st.info("No alert is open.")
        return
    incident_cards.summaries([each for each in listed[MAX_CARDS:] if each.incident_id != refused_id])
    st.caption(
        "In brackets: the 95% interval of the change. A suspected change is measured again, and is sent out only if "
        "that confirms it. Diamonds are those runs."
    )
