"""Pieces that several pages draw. Text from users and models goes through st.text, st.code or a table."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Literal

import streamlit as st

from bench.spec.display import point_label
from bench.spec.registry import find_metric
from dashboard import words
from dashboard.state import service
from storage import history, runs
from storage.records import Run, Status

REFRESH_SECONDS = 3
MAX_COLUMNS = 6
ARROW = ":material/arrow_forward:"

Colour = Literal["red", "orange", "green", "blue", "gray"]

STATUS_COLOURS: dict[Status, Colour] = {
    "queued": "gray",
    "running": "blue",
    "succeeded": "green",
    "failed": "red",
    "cancelled": "gray",
    "lost": "red",
}
_TABLE_STYLE = """<style>
.plain { border-collapse: collapse; width: 100%; font-size: 0.875rem; font-variant-numeric: tabular-nums }
.plain th, .plain td { text-align: left; padding: 0.3rem 1.2rem 0.3rem 0; vertical-align: top;
  border-bottom: 1px solid rgba(128, 128, 128, 0.2); white-space: pre-wrap; overflow-wrap: break-word }
.plain th { font-weight: 600 }
</style>"""


def notice(label: str, colour: Colour, text: str) -> None:
    with st.container(horizontal=True, vertical_alignment="top", wrap=False):
        st.badge(label, color=colour)
        st.text(text, width="stretch")


def plain_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """For a few rows. st.table would read the cells as Markdown, and st.dataframe does not wrap them."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = line("th", header) + "".join(line("td", row) for row in rows)
    st.html(f'{_TABLE_STYLE}<div style="overflow-x: auto"><table class="plain">{body}</table></div>')


def results_tables(run: Run, *, headline: bool) -> None:
    """A row for each point of the parameters, and a column for each headline metric, or for each other one."""
    points: dict[str, dict[str, str]] = {}
    for _, result in history.results(service().db, run.run_id):
        metric = find_metric(run, result.metric, result.params)
        if metric.headline == headline and "position" not in result.params:  # those have a chart
            points.setdefault(point_label(result.params), {})[words.heading(metric)] = words.estimate(result)
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for point, cells in points.items():
        for start in range(0, len(cells), MAX_COLUMNS):
            columns = tuple(cells)[start : start + MAX_COLUMNS]
            tables.setdefault(columns, []).append([point or "the whole run", *(cells[name] for name in columns)])
    for columns, rows in tables.items():
        plain_table(["At", *columns], rows)


def verdicts(run: Run, *, passed_too: bool) -> None:
    """The run's conclusions, checks and warnings."""
    for text in runs.conclusions(service().db, run.run_id):
        notice("finding", "blue", text)
    for check in runs.checks(service().db, run.run_id):
        if not check.passed:
            notice("check failed", "red", check.message)
        elif passed_too:
            notice("check passed", "green", check.message)
    for warning in run.warnings:
        notice("warning", "orange", warning)


def linked_choice(label: str, parameter: str, options: Mapping[str, str]) -> str:
    """A choice that lives in the URL by its key, so that a link outlasts a change of label."""
    linked, key = st.query_params.get(parameter), f"choice/{parameter}"
    st.session_state[key] = linked if linked in options else next(iter(options))

    def remember() -> None:
        st.query_params[parameter] = st.session_state[key]

    choice = st.selectbox(label, list(options), format_func=options.__getitem__, key=key, on_change=remember)
    st.query_params[parameter] = choice
    return choice


def progress_bar(run: Run) -> None:
    progress = service().progress(run.run_id)
    st.text(progress.message if progress else run.status.capitalize(), width="stretch")
    if progress and progress.fraction is not None:
        st.progress(progress.fraction, width=240)


def run_link(run_id: str, label: str = "Open the run") -> None:
    st.page_link("views/runs.py", label=label, query_params={"run": run_id}, icon=ARROW)


def trend_link(workload_id: str | None, metric: str | None = None) -> None:
    place = {"workload": str(workload_id)} | ({"metric": metric} if metric else {})
    st.page_link("views/trends.py", label="Trends", query_params=place, icon=":material/show_chart:")


def nothing_yet(what: str) -> None:
    st.info(f"No {what} yet. Start a run here, or add a benchmark with a schedule to inferwatch.toml.")
    st.page_link("views/new_run.py", label="New run", icon=":material/play_arrow:")
