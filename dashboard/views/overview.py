"""The first page: whether anything is worse and why, what is running, and each benchmark's latest figures."""

from collections.abc import Sequence
from datetime import datetime
from textwrap import shorten

import streamlit as st
from markupsafe import Markup

from bench.spec.display import count
from dashboard.components import incident_lines, url_state, widgets
from dashboard.data import headlines, schedules
from dashboard.data.incidents import Described
from dashboard.data.overview import Overview, Row, load_overview
from dashboard.data.trends import MAX_WORKLOADS
from dashboard.formatting import markup, messages, words
from dashboard.state import client
from storage.records import OPEN, Run, now

MAX_LINES = 6
MAX_NEW = 20
MAX_ERROR = 300  # characters
PAGE = 30


def render() -> None:
    since = incident_lines.yesterday()
    overview = client().read(load_overview, client().config().benchmarks, since)
    failed = [run for run in overview.failed if (run.finished_at or run.queued_at) >= since]
    st.title("Overview", anchor=False)
    _answer(overview, len(failed), since)
    _incidents(overview.new, MAX_NEW)
    _failures(failed)
    _needs_attention(overview, [run for run in overview.failed if run not in failed])
    if overview.gains:
        st.subheader("Better this week", anchor=False)
        _incidents(overview.gains)
    if overview.pending:
        st.subheader("Running and queued", anchor=False)
    widgets.keep_fresh(lambda: _in_progress(overview.pending), is_busy=bool(overview.pending))
    if overview.rows:
        _latest_results(overview)
    elif not overview.pending:
        widgets.nothing_yet("results")


def _answer(overview: Overview, failed: int, since: datetime) -> None:
    """No news is good news only for what has been measured, so the answer says how much that is."""
    recent = [row.run for row in overview.rows if (row.run.started_at or row.run.queued_at) >= since]
    measured, disturbed = len(recent), sum(run.disturbed for run in recent)
    suspected = sum(each.incident.state == "suspected" for each in overview.new)
    is_troubled = overview.older or overview.failed or overview.overdue or overview.doubtful_gains
    if confirmed := len(overview.new) - suspected:
        more = f", and {suspected} more suspected" if suspected else ""
        colour, text = "red", f"Worse since yesterday: {count(confirmed, 'confirmed incident')}{more}."
    elif suspected:
        colour, text = "orange", f"Perhaps worse since yesterday: {count(suspected, 'suspected incident')}."
    else:
        colour = "orange" if is_troubled or disturbed else "green" if measured else "gray"
        text = "No new incident since yesterday." if measured else "No new results since yesterday."
    if disturbed:
        text += f" The timings of {count(disturbed, 'disturbed run')} are not judged."
    if failed:
        text += f" {count(failed, 'run')} failed."
    if overview.overdue:
        text += f" {count(len(overview.overdue), 'schedule is', 'schedules are')} overdue."
    if overview.older:
        text += f" {count(len(overview.older), 'older incident is', 'older incidents are')} still open."
    share = f"Measured since yesterday: {measured:,} of {len(overview.rows):,}" if overview.rows else ""
    heading = Markup('<span class="heading">{}</span>').format(text if overview.rows or is_troubled else "")
    below = markup.joined([_counts(overview), markup.quiet(" · ".join(filter(None, (share, _next_run()))))], " &nbsp;")
    widgets.html(Markup('<div class="answer {}">{} <div>{}</div></div>').format(colour, heading, below))


def _counts(overview: Overview) -> Markup:
    running, worse = sum(run.status == "running" for run in overview.pending), len(overview.new + overview.older)
    queued, failed, overdue = len(overview.pending) - running, len(overview.failed), len(overview.overdue)
    counts: list[tuple[int, str, markup.Colour]] = [
        (worse, count(worse, "open incident"), "red"),
        (failed, f"{failed} failed", "red"),
        (overdue, f"{overdue} overdue", "orange"),
        (running, f"{running} running", "blue"),
        (queued, f"{queued} queued", "gray"),
    ]
    all_clear = markup.tag("No open alert", "green") if overview.rows and not worse and not overdue else ""
    return markup.joined([all_clear, *(markup.tag(text, colour) for n, text, colour in counts if n)], " &nbsp;")


def _next_run() -> str:
    scheduled, paused = client().schedules(), client().read(schedules.paused_since)
    if not (active := [(benchmark.name, cron) for benchmark, cron in scheduled if benchmark.name not in paused]):
        return "Nothing is scheduled that is not paused" if scheduled else "Nothing is scheduled"
    slots = {cron: cron.next_after(now()) for cron in {cron for _, cron in active}}
    first = min(slots.values())
    name, *others = [name for name, cron in active if slots[cron] == first]
    more = f" and {len(others)} more" if others else ""
    return f"Next: {name}{more}, {widgets.ago(first)} ({widgets.when(first)})"


def _needs_attention(overview: Overview, failed: Sequence[Run]) -> None:
    if overview.older or overview.doubtful_gains or failed or overview.overdue or overview.undelivered:
        st.subheader("Also needs attention" if overview.new else "Needs attention", anchor=False)
    _incidents(overview.older)
    _incidents(overview.doubtful_gains)
    _failures(failed)
    _incidents(overview.overdue)
    if overview.undelivered:
        first = overview.undelivered[0]
        text = markup.joined([markup.link(f"A notice to {first.target}", "alerts"), str(first.error)], " · ")
        _short_list([(markup.tag("not delivered", "red"), text)], len(overview.undelivered), "alerts")


def _incidents(listed: Sequence[Described], most: int = MAX_LINES) -> None:
    _short_list([incident_lines.line(each) for each in listed[:most]], len(listed), "alerts")


def _failures(failed: Sequence[Run]) -> None:
    lines = [
        (
            markup.status(run.status),
            markup.over(
                _linked(run, words.setup(run), shorten(messages.of_run(run.error or "", run), MAX_ERROR)),
                widgets.ago(run.queued_at),
            ),
        )
        for run in failed[:MAX_LINES]
    ]
    _short_list(lines, len(failed), "runs", status="failed")


def _in_progress(pending: Sequence[Run]) -> None:
    lines = [(markup.status(run.status), _linked(run, widgets.progress_words(run))) for run in pending[:MAX_LINES]]
    _short_list(lines, len(pending), "schedules")


def _latest_results(overview: Overview) -> None:
    title, search = st.columns([2, 1], vertical_alignment="bottom")
    title.subheader("Latest results", anchor=False)
    with search:
        wanted = (
            url_state.text("Find a benchmark", "find", "page", placeholder="Name, model or hardware").lower().split()
        )
    shown = url_state.paged([row for row in overview.rows if _matches(row.run, wanted)], PAGE)
    worse = (each.incident for each in overview.new + overview.older)
    open_alerts = [alert for each in worse for alert in each.alerts if alert.state in OPEN]
    figures = client().read(headlines.figures, [row.run for row in shown], open_alerts)
    widgets.html(markup.entries(zip(map(_name, shown), figures, strict=True), "entry results"))
    st.caption(
        "An interval is that of the run alone, and runs differ by more. So a change is from the runs before, and is "
        "judged by how much those differ. Of a sweep, one point is shown; click a figure for all of them."
        if shown
        else "No benchmark matches."
    )


def _matches(run: Run, wanted: Sequence[str]) -> bool:
    return all(
        word in f"{run.benchmark} {run.suite} {run.settings.get('model')} {words.setup(run)}".lower() for word in wanted
    )


def _name(row: Row) -> Markup:
    run, notes = row.run, list[str]()
    if row.incidents:
        notes.append(markup.tag(count(row.incidents, "open incident"), "red"))
    if row.others:
        workloads = [each.workload_id for each in (run, *row.others)][:MAX_WORKLOADS]
        notes.append(markup.link(count(len(row.others), "other setup"), "trends", workload=workloads))
    name = _linked(run, markup.quiet(widgets.ago(run.started_at or run.queued_at)))
    return markup.joined([markup.over(name, words.setup(run)), *notes], " ")


def _short_list(lines: Sequence[tuple[str, str]], total: int, page: str, **parameters: str) -> None:
    """Draws the first lines of so many, with a link to the page that has the rest."""
    more = [("", markup.link(f"{total - len(lines):,} more", page, **parameters))] if total > len(lines) else []
    incident_lines.draw([*lines, *more])


def _linked(run: Run, *texts: str | None) -> str:
    return markup.joined([markup.link(run.benchmark, "runs", run=run.run_id), *filter(None, texts)], " · ")
