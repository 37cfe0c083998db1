from datetime import timedelta

import streamlit as st

from bench.service import notices
from bench.spec.display import literal, when
from dashboard import alert_cards, widgets, words
from dashboard.state import service
from storage import alerts, runs
from storage.records import Alert, Run, now

MAX_CARDS = 20

db = service().db


@st.fragment(run_every=widgets.REFRESH_SECONDS)
def queue(drawn_after: int) -> None:
    """Redraws itself, and the whole page when a run has finished."""
    if runs.count_finished(db) != drawn_after:
        st.rerun()
    if pending := runs.pending(db):
        st.subheader("Running and queued")
    for run in pending[:MAX_CARDS]:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.badge(run.status, color=widgets.STATUS_COLOURS[run.status], width=70)
            st.text(run.benchmark, width=180)
            widgets.progress_bar(run)
            widgets.run_link(run.run_id)
    if len(pending) > MAX_CARDS:
        st.caption(f"{len(pending) - MAX_CARDS} more are queued: see Runs.")


def attention(doubtful_gains: list[list[Alert]]) -> None:
    groups, unsent = alert_cards.grouped(alerts.still_open(db)), notices.undelivered(db, now())
    failed = [run for run in runs.latest_of_benchmarks(db) if run.status != "succeeded"]
    if groups or failed or unsent:
        st.subheader("Needs attention")
    for group in groups + doubtful_gains:
        alert_cards.summary(group)
    if unsent:
        with st.container(horizontal=True):
            widgets.notice("not delivered", "red", f"A notice has not reached {unsent[0].target}: {unsent[0].error}")
            st.page_link("views/alerts.py", label="Details", icon=widgets.ARROW)
    for run in failed:
        with st.container(horizontal=True):
            widgets.notice(run.status, "red", f"{run.benchmark}, {when(run.finished_at)}: {run.error}")
            widgets.run_link(run.run_id)


def card(run: Run) -> None:
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"#### {literal(run.benchmark)}", width="stretch")
            widgets.trend_link(run.workload_id)
            widgets.run_link(run.run_id)
        st.text(f"{words.setup(run)} · {when(run.started_at)}")
        widgets.results_tables(run, headline=True)
        widgets.verdicts(run, passed_too=False)


st.title("Overview", anchor=False)
finished = runs.count_finished(db)
gains = alert_cards.grouped(alerts.improvements(db, now() - timedelta(days=7)))
attention(doubtful := [group for group in gains if alert_cards.changed_outputs(group[0])])
if better := [group for group in gains if group not in doubtful]:
    st.subheader("Better this week")
    for improved in better[:MAX_CARDS]:
        alert_cards.summary(improved)
queue(finished)
if latest := runs.latest_of_workloads(db):
    st.subheader("Latest results")
    st.caption("The 95% intervals, in brackets, are each run's own. Runs differ from one another by more.")
    for each in latest[:MAX_CARDS]:
        card(each)
    if len(latest) > MAX_CARDS:
        st.caption(f"{len(latest) - MAX_CARDS} older ones are under Trends.")
elif not runs.pending(db):
    widgets.nothing_yet("results")
if schedules := service().scheduler.schedules:
    st.subheader("Schedules")
    rows = [(each.name, each.suite, cron.in_words(), when(cron.next_after(now()))) for each, cron in schedules]
    widgets.plain_table(("Benchmark", "Suite", "When", "Next run"), rows)
