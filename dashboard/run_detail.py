"""One run: its results, raw records, settings and log."""

import pandas as pd
import streamlit as st

from bench.service.answers import cell_text
from bench.spec.display import literal, number, point_label, top_words, when
from bench.spec.settings import as_text
from dashboard import alert_cards, widgets, words
from dashboard.charts import load_chart, position_chart
from dashboard.state import service
from storage import alerts, history, runs
from storage.records import CONCLUSION, PENDING, Run


def show_run(run: Run) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title(literal(run.benchmark), anchor=False, width="content")
        st.badge(run.status, color=widgets.STATUS_COLOURS[run.status])
        if run.workload_id:
            widgets.trend_link(run.workload_id)
    timing = f"started {when(run.started_at)}" if run.started_at else f"queued {when(run.queued_at)}"
    took = words.duration(run) and f"took {words.duration(run)}"
    origin = " · ".join(part for part in (f"Run {run.run_id}", f"trigger: {run.trigger}", timing, took) if part)
    st.text(f"{words.setup(run)}\n{origin}")
    if run.status in PENDING:
        _live(run)
        return
    if run.error:
        widgets.notice("error", "red", run.error)
    widgets.verdicts(run, passed_too=True)
    for group in alert_cards.grouped([a for a in alerts.of_run(service().db, run.run_id) if a.state != "dismissed"]):
        alert_cards.summary(group)
    succeeded = run.status == "succeeded"
    results, details, samples, settings, log = st.tabs(
        ["Results", "Details", "Samples", "Settings and facts", "Log"],
        default="Results" if succeeded else "Log",
    )
    with results:
        widgets.results_tables(run, headline=True)
        _curve(run)
        widgets.results_tables(run, headline=False)
        st.caption("In brackets: the 95% interval." if succeeded else "Only a run that succeeds has results.")
    with details:
        _details(run)
    with samples:
        _samples(run)
    with settings:
        _settings(run)
    with log:
        _log(run)


@st.fragment(run_every=widgets.REFRESH_SECONDS)
def _live(drawn: Run) -> None:
    run = runs.find(service().db, drawn.run_id)
    if not run or run.status != drawn.status:
        st.rerun()
    with st.container(horizontal=True, vertical_alignment="center"):
        widgets.progress_bar(run)
        st.button("Cancel the run", on_click=service().cancel, args=(run.run_id,))
    _log(run, last_lines=15)


def _curve(run: Run) -> None:
    results = [result for _, result in history.results(service().db, run.run_id)]
    if curve := load_chart(results):
        st.altair_chart(curve, width="stretch")
    if positions := position_chart(results):
        st.altair_chart(positions, width="content")


def _log(run: Run, last_lines: int = 0) -> None:
    if lines := service().log_tail(run.run_id).splitlines():
        st.code("\n".join(lines[-last_lines:]), language=None, wrap_lines=True)
    else:
        st.caption("Nothing has been logged.")


def _details(run: Run) -> None:
    kinds: dict[str, list[dict[str, str]]] = {}
    for detail in runs.details(service().db, run.run_id):
        if detail.kind == CONCLUSION:  # those are above
            continue
        shown = {name: value for name, value in detail.data.items() if name not in ("tokens", "timings")}
        data = {name.replace("_", " ").capitalize(): _cell(value) for name, value in shown.items()}
        row = {"Case": detail.case_id, "Arm": detail.arm, "At": point_label(detail.params), **data}
        kinds.setdefault(detail.kind, []).append(row)
    for kind, rows in sorted(kinds.items(), key=lambda item: item[0] == "transcript"):
        st.text(kind.replace("_", " ").capitalize())
        st.dataframe(pd.DataFrame(rows).fillna(""), hide_index=True)
    st.caption("Double-click a cell to read all of it." if kinds else "This run left no details.")


def _cell(value: object) -> str:
    match value:
        case float():
            return number(value)
        case [[str(), float()], *_]:
            return top_words(value)  # type: ignore[arg-type]
    return cell_text(value)


def _samples(run: Run) -> None:
    rows = [
        {"Case": s.case_id, "Arm": s.arm, "At": point_label(s.params), "Metric": s.metric, "Value": s.value}
        for s in runs.samples(service().db, run.run_id)
    ]
    if rows:
        digits = st.column_config.NumberColumn(format="%.6g")  # the default shows a drift of 1e-6 as 0
        st.dataframe(pd.DataFrame(rows), hide_index=True, column_config={"Value": digits})
    else:
        st.caption("This run left no samples.")


def _settings(run: Run) -> None:
    st.caption("To repeat it:")
    st.code(words.command(run), language="bash", wrap_lines=True)
    labels = {f"label {name}": value for name, value in run.labels.items()}
    facts = {name: value for name, value in run.facts.items() if name != "packages"}
    tables = (("Setting", run.settings), ("Fact", facts | labels))
    for column, (title, values) in zip(st.columns(2, gap="large"), tables, strict=True):
        with column:
            rows = [(name, "unknown" if value is None else as_text(value)) for name, value in values.items()]
            widgets.plain_table((title, "Value"), rows)
    if packages := run.facts.get("packages"):
        with st.expander(f"All {len(packages)} packages"):
            widgets.plain_table(("Package", "Version"), list(packages.items()))
