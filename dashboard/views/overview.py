import streamlit as st

from bench.spec.display import point_label
from dashboard import widgets, words
from dashboard.state import service
from storage import history, runs
from storage.records import Run, now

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


def attention() -> None:
    alerts = history.open_alerts(db)
    failed = [run for run in runs.latest_of_benchmarks(db) if run.status != "succeeded"]
    if alerts or failed:
        st.subheader("Needs attention")
    for alert in alerts:
        run, series = runs.find(db, alert.run_id), history.find_series(db, alert.series_id)
        assert run is not None
        where = f" at {point_label(series.params)}" if series and series.params else ""
        with st.container(horizontal=True):
            label = "failed check" if alert.kind == "check" else f"{alert.state} regression"
            widgets.notice(label, "red", f"{run.benchmark}{where}, since {words.when(run.started_at)}: {alert.message}")
            widgets.trend_link(run.workload_id, alert.metric)
    for run in failed:
        with st.container(horizontal=True):
            widgets.notice(run.status, "red", f"{run.benchmark}, {words.when(run.finished_at)}: {run.error}")
            widgets.run_link(run.run_id)


def card(run: Run) -> None:
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"#### {words.literal(run.benchmark)}", width="stretch")
            widgets.trend_link(run.workload_id)
            widgets.run_link(run.run_id)
        st.text(f"{words.setup(run)} · {words.when(run.started_at)}")
        widgets.results_tables(run, headline=True)
        widgets.verdicts(run, passed_too=False)


st.title("Overview", anchor=False)
finished = runs.count_finished(db)
attention()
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
    rows = [(each.name, each.suite, cron.in_words(), words.when(cron.next_after(now()))) for each, cron in schedules]
    widgets.plain_table(("Benchmark", "Suite", "When", "Next run"), rows)
