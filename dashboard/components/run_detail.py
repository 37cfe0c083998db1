"""One run: its results, raw records, settings and log, and what can be done with it."""

from collections.abc import Callable

import pandas as pd
import streamlit as st

from bench.history.sql_output import cell_text
from bench.regressions.triage import MAX_NOTE
from bench.spec.display import literal, number, top_words
from bench.spec.errors import InputError
from bench.spec.needs import in_words
from bench.spec.settings import as_text
from dashboard import navigation
from dashboard.components import incident_lines, schedule_form, url_state, widgets
from dashboard.components.experiment import show_experiment
from dashboard.data import incidents, runs
from dashboard.formatting import markup, messages, tables, words
from dashboard.state import client, may_change
from dashboard.suite_views import findings
from dashboard.suite_views.shown import Shown
from storage.records import CONCLUSION, PENDING, Run

MAX_RECORDS = 5_000
LIVE_LINES = 15


def show_run(run: Run) -> None:
    st.title(literal(run.benchmark), anchor=False)
    timing = f"started {widgets.when(run.started_at)}" if run.started_at else f"queued {widgets.when(run.queued_at)}"
    about = [
        timing,
        f"took {words.duration(run)}" if words.duration(run) else "",
        f"from {words.origin(run)}",
        f"on {run.worker}" if run.worker else "",
        f"needs {in_words(run.needs)}" if run.needs else "",
        f"attempt {run.attempt}" if run.attempt > 1 else "",
        run.source,
        f"run {run.run_id}",
    ]
    heading = markup.joined([markup.status(run.status), words.setup(run)], " &nbsp;")
    widgets.html(markup.over(heading, words.capital(" · ".join(filter(None, about)))))
    shown = Shown.of(run)
    if run.status not in PENDING:
        if run.error:
            widgets.notice("error", "red", messages.of_run(run.error, run))
        findings.show_finding(shown)
    _actions(run)
    if run.experiment_id:
        show_experiment(run.experiment_id)
    if run.status in PENDING:
        widgets.keep_fresh(lambda: _live(run), is_busy=True)
        return
    widgets.exclusion(run)
    incident_lines.show(client().read(incidents.begun_by, run.run_id))
    parts: dict[str, tuple[str, Callable[[Run], None]]] = {
        "findings": ("Findings", lambda _: findings.show_view(shown)),
        "results": ("All results", _results),
        "details": ("Details", _details),
        "samples": ("Samples", _samples),
        "settings": ("Settings and facts", _settings),
        "log": ("Log", _log),
    }
    if run.status != "succeeded":
        shown.notes([(markup.tag("finding", "blue"), text) for text in shown.record.conclusions])
        parts = {key: parts[key] for key in ("log", "settings", "details", "samples")}
    parts[url_state.tabs("tab", {key: label for key, (label, _) in parts.items()}, "page")][1](run)


def _actions(run: Run) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.page_link(navigation.page("runs"), label="All runs", query_params={}, icon=":material/arrow_back:")
        if run.status in PENDING:
            widgets.change_button("Cancel the run", lambda: client().cancel(run.run_id))
            return
        if run.retried_as:
            widgets.run_link(run.retried_as, "Open the next attempt")
        if widgets.again_button(run, "again"):
            schedule_form.offer(run)
        if run.exclusion:
            widgets.change_button("Put back on the trends", lambda: client().exclude(run.run_id, None))
        elif run.workload_id and may_change():
            with st.popover("Exclude from trends"), st.form("exclude", border=False):
                reason = st.text_input("Why should it not count?", max_chars=MAX_NOTE)
                if st.form_submit_button("Exclude"):
                    try:
                        client().exclude(run.run_id, reason)
                    except InputError as error:
                        widgets.notice("not excluded", "red", words.capital(str(error)))
                    else:
                        st.rerun()
        if run.origin != "import":
            target = {"target": f"run:{run.run_id}"}
            st.page_link(
                navigation.page("new_run"), label="Change and run", query_params=target, icon=":material/tune:"
            )
        if run.workload_id:
            st.page_link(
                navigation.page("compare"),
                label="Compare",
                query_params={"candidate": run.run_id},
                icon=":material/compare_arrows:",
            )
            widgets.trend_link(run.workload_id)


def _live(run: Run) -> None:
    progress = client().progress(run.run_id)
    st.text(widgets.progress_words(run))
    if progress and progress.fraction is not None:
        st.progress(progress.fraction)
    _log(run, LIVE_LINES)


def _log(run: Run, last_lines: int = 0) -> None:
    if lines := client().log(run.run_id).splitlines():
        st.code("\n".join(lines[-last_lines:]), language=None, wrap_lines=True)
    else:
        st.caption("Nothing has been logged.")


def _results(run: Run) -> None:
    for table in tables.results(run, client().get_run(run.run_id).results):
        widgets.html(table)
    st.caption("Under each figure: its 95% interval within this run. Runs differ from one another by more.")


def _details(run: Run) -> None:
    found, kinds = client().read(runs.details, run.run_id, limit=MAX_RECORDS), dict[str, list[dict[str, str]]]()
    for detail in found:
        if detail.kind != CONCLUSION:  # those are among the findings
            shown = {name: value for name, value in detail.data.items() if name not in ("tokens", "timings")}
            data = {words.capital(words.name(name)): _cell(value) for name, value in shown.items()}
            row = {"Case": detail.case_id, "Arm": detail.arm, "At": words.point(detail.params), **data}
            kinds.setdefault(detail.kind, []).append(row)
    for kind, rows in sorted(kinds.items(), key=lambda item: item[0] == "transcript"):
        st.text(words.capital(words.name(kind)))
        st.dataframe(pd.DataFrame(rows).fillna(""), hide_index=True)
    st.caption(
        ("Double-click a cell to read all of it." if kinds else "This run left no details.") + _limit_note(len(found))
    )


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return number(value)
        case [[str(), float()], *_]:
            return top_words(value)  # type: ignore[arg-type]
        case list():
            return " | ".join(map(_cell, value))
        case dict():
            return ", ".join(f"{words.name(name)} {_cell(each)}" for name, each in value.items())
    return cell_text(value)


def _samples(run: Run) -> None:
    rows = [
        {"Case": s.case_id, "Arm": s.arm, "At": words.point(s.params), "Measure": s.metric, "Value": s.value}
        for s in client().read(runs.samples, run.run_id, limit=MAX_RECORDS)
    ]
    if rows:
        digits = st.column_config.NumberColumn(format="%.6g")  # the default shows a drift of 1e-6 as 0
        st.dataframe(pd.DataFrame(rows), hide_index=True, column_config={"Value": digits})
    st.caption(_limit_note(len(rows)) if rows else "This run left no samples.")


def _limit_note(count: int) -> str:
    return f" These are the first {MAX_RECORDS:,}; the SQL page has them all." if count == MAX_RECORDS else ""


def _settings(run: Run) -> None:
    if run.origin != "import":
        st.caption("To repeat it:")
        st.code(words.command(run), language="bash", wrap_lines=True)
    labels = {f"label {name}": value for name, value in run.labels.items()}
    facts = {name: value for name, value in run.facts.items() if name != "packages"}
    for column, (title, values) in zip(
        st.columns(2, gap="large"), (("Setting", run.settings), ("Fact", facts | labels)), strict=True
    ):
        with column:
            rows = [
                (words.capital(words.name(name)), "unknown" if v is None else as_text(v))
                for name, v in values.items()
                if v != ""
            ]
            widgets.plain_table((title, "Value"), rows, even=True, first="40%")
    if packages := run.facts.get("packages"):
        with st.expander(f"All {len(packages)} packages"):
            widgets.plain_table(("Package", "Version"), list(packages.items()))
