"""The Regressions page: open incidents with their evidence and triage, then improvements and closed incidents."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import streamlit as st

from dashboard import navigation
from dashboard.components import incident_cards, incident_lines, url_state, widgets
from dashboard.components.failures import guarded
from dashboard.data import incidents
from dashboard.data.incidents import Described
from dashboard.state import client, has_news, may_change
from storage.records import Delivery, Incident, now

MAX_CARDS = 4
PAGE = 20  # lines


def render() -> None:
    title, search = st.columns([2, 1])
    title.title("Regressions", anchor=False)
    refused_id, refusal = incident_cards.refused() or ("", "")
    if alert_id := st.query_params.get("alert"):
        if found := _find(alert_id):
            st.page_link(navigation.page("alerts"), label="All incidents", icon=":material/arrow_back:")
            _watch(lambda: _find(alert_id) != found, has_form=may_change())
            incident_cards.card(found, refusal)
            return
        st.warning("There is no such alert in this data directory. These are the incidents that it has.")
    with search:
        pages = "open", "better", "closed", "dismissed"
        typed = url_state.text("Find an incident", "find", *pages, placeholder="Name, model, commit, state or note")
    wanted, since = typed.lower().split(), incident_lines.yesterday()
    listed = client().read(incidents.still_open, since)
    _watch(lambda: client().read(incidents.still_open, since) != listed, has_form=bool(listed) and may_change())
    if undelivered := client().read(incidents.undelivered_notices):
        _undelivered(undelivered)
    matching = [each for each in listed if incident_lines.matches(each, wanted)] if wanted else listed
    _open_incidents(matching, refused_id, refusal)
    if not matching:
        st.info("No open incident matches." if listed else "No alert is open.")
    _others(wanted)


def _find(alert_id: str) -> Described | None:
    incident = client().read(incidents.find, alert_id)
    return client().read(incidents.describe, [incident])[0] if incident else None


def _watch(has_changed: Callable[[], bool], *, has_form: bool) -> None:
    """Keeps the page up to date. One with a form asks first, since its card might go while a note is being typed."""
    if not has_form:
        widgets.keep_fresh(lambda: None, is_busy=False)
        return

    @st.fragment(run_every=widgets.IDLE_SECONDS)
    def part() -> None:
        if has_news() and has_changed() and st.button("Show what has changed", type="primary", icon=":material/sync:"):
            st.rerun()

    part()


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


def _open_incidents(listed: Sequence[Described], refused_id: str, refusal: str) -> None:
    """An incident on which a decision was not saved keeps its card, even if it has closed meanwhile."""
    cards = list(listed[:MAX_CARDS])
    if refused_id and refused_id not in {each.incident.incident_id for each in cards} and (own := _find(refused_id)):
        cards.insert(0, own)
    if listed:
        st.caption(
            "What is new since yesterday comes first, then the largest. In brackets: the 95% interval of the change. "
            "A suspected change is sent out only if later runs confirm it."
        )
    for each in cards:
        incident_cards.card(each, refusal if each.incident.incident_id == refused_id else "")
    if rest := [each for each in listed[MAX_CARDS:] if each.incident.incident_id != refused_id]:
        st.subheader(f"{len(rest):,} more open", anchor=False)
        _paged(rest, "open")


def _others(wanted: Sequence[str]) -> None:
    def matching(listed: Sequence[Incident]) -> list[Described]:
        described = client().read(incidents.describe, listed)
        return [each for each in described if incident_lines.matches(each, wanted)] if wanted else described

    def closed(parameter: str) -> list[Described]:
        limit = None if wanted else PAGE * (url_state.page_number(parameter) + 1) + 1
        return matching(client().read(incidents.closed, limit, dismissed=parameter == "dismissed"))

    if better := matching(client().read(incidents.improvements, now() - timedelta(days=30))):
        st.subheader("Improvements in the last 30 days", anchor=False)
        _paged(better, "better")
    if (ended := closed("closed")) or wanted:
        st.subheader("Closed", anchor=False)
        _paged(ended, "closed")
        st.caption("The one that was closed last comes first." if ended else "No closed incident matches.")
    if dismissed := closed("dismissed"):
        with st.expander("Suspicions that later runs did not bear out", expanded=bool(wanted)):
            _paged(dismissed, "dismissed")


def _paged(listed: Sequence[Described], parameter: str) -> None:
    incident_lines.draw([incident_lines.line(each) for each in url_state.paged(listed, PAGE, parameter)])
