"""The Runs page: a list to search, or the one run that the URL names."""

from typing import Any, get_args

import streamlit as st

from bench.spec.registry import suite_names
from dashboard.components import url_state, widgets
from dashboard.components.run_detail import show_run
from dashboard.data import runs
from dashboard.formatting import markup, messages, words
from dashboard.state import client
from storage.records import Run, Status

PAGE = 40
MAX_NOTE = 90  # characters


def render() -> None:
    if run_id := st.query_params.get("run"):
        if run := client().read(runs.find, run_id):
            show_run(run)
            return
        st.warning("There is no such run in this data directory. These are the runs that it has.")
    st.title("Runs", anchor=False)
    if not client().runs(limit=1):
        widgets.keep_fresh(lambda: widgets.nothing_yet("runs"), is_busy=False)
        return
    left, middle, right = st.columns([3, 1, 1])
    with left:
        text = url_state.text(
            "Search", "find", "page", placeholder="Any words of the list, a setting, a commit or a run's id"
        )
    with middle:
        suites = {"": "All"} | {each: words.suite(each) for each in suite_names()}
        suite = url_state.choice("Suite", "suite", suites, "page")
    with right:
        statuses = {"": "All"} | {each: each.capitalize() for each in get_args(Status)}
        status = url_state.choice("Status", "status", statuses, "page")
    number = url_state.page_number()
    wanted: dict[str, Any] = {"suite": suite, "status": status, "limit": PAGE + 1, "skip": number * PAGE}
    found = client().read(runs.search, text, widgets.zone(), **wanted)
    widgets.keep_fresh(lambda: _table(found[:PAGE], number), is_busy=bool(client().read(runs.pending)))
    url_state.pager(number, len(found) > PAGE)


def _table(listed: list[Run], page: int) -> None:
    if listed:
        widgets.plain_table(("Run", "Status", "Queued", "Took"), [_row(run) for run in listed])
    else:
        st.info("The list ends before this page." if page else "No run matches.")


def _row(run: Run) -> tuple[str, ...]:
    flags = [
        markup.status(run.status),
        markup.tag("excluded") if run.exclusion else "",
        markup.tag("disturbed", "orange") if run.disturbed else "",
        markup.tag(f"attempt {run.attempt}") if run.attempt > 1 else "",
    ]
    labels = ", ".join(f"{name}: {value}" for name, value in run.labels.items())
    setup = " · ".join(filter(None, (words.setup(run), (run.commit or "")[:10], labels)))
    worker = f" · on {run.worker}" if run.worker and client().has_fleet else ""
    progress = client().progress(run.run_id) if run.status == "running" else None
    note = progress.message if progress else messages.of_run(run.error, run) if run.error else run.exclusion or ""
    return (
        markup.over(markup.link(run.benchmark, "runs", run=run.run_id), setup),
        markup.over(markup.joined(flags, " "), note[:MAX_NOTE] + ("…" if note[MAX_NOTE:] else "")),
        markup.over(widgets.when(run.queued_at), f"from {words.origin(run)}{worker}"),
        words.duration(run),
    )
