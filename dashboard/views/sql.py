"""The SQL page: a read-only query of the history, as a table, a chart or a download."""

import time
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from bench.history.sql_output import answer_query, as_csv, as_parquet, cell_text
from bench.spec import display
from bench.spec.errors import InputError
from dashboard.charts.query import Plot, cells, colour_sets, numeric_columns, query_chart, time_columns
from dashboard.components import url_state, widgets
from dashboard.components.failures import guarded
from dashboard.data import schema
from dashboard.formatting import markup
from dashboard.state import client
from storage.errors import StorageError
from storage.sandbox import MAX_SECONDS, Answer

MAX_ROWS = 10_000
CHARTS_A_PAGE = 4
_OUTCOME = "sql/outcome"  # the last query, with its answer, its error, or None if it was stopped


def render() -> None:
    st.title("SQL", anchor=False)
    query = st.query_params.get("query")
    editor, views = st.columns([3, 1], gap="large")
    with views, st.container(height=372, border=False, gap="xsmall"):
        _views()
    with editor:
        _editor(query)
    if query is None:
        return
    running = st.empty()
    if st.session_state.get(_OUTCOME, (None,))[0] != query:
        with running.container(horizontal=True, vertical_alignment="center"):
            st.session_state[_OUTCOME] = query, _run(query)
        running.empty()
    match st.session_state[_OUTCOME][1]:
        case Answer() as answer:
            _show_answer(answer)
        case str(error):
            st.error("The query failed.")
            st.code(error, language=None, wrap_lines=True)
        case None:
            st.info("The query was stopped.")


def _run(query: str) -> Answer | str:
    """Streamlit ends a script where it draws. Drawing the time thus ends the query once the tab has moved on."""
    st.button("Stop the query", on_click=guarded(_stop), args=(query,), icon=":material/stop:")
    clock, start = st.empty(), time.monotonic()

    def show_time() -> None:
        clock.caption(f"Running for {time.monotonic() - start:.0f} s")

    try:
        return answer_query(client().snapshot(), query, MAX_ROWS, poll=show_time, only_finite=False)
    except (InputError, StorageError) as error:
        return str(error)


def _views() -> None:
    for view in client().read(schema.views):
        with st.expander(view.name):
            st.caption(view.comment)
            rows = [
                markup.over(markup.joined([name, markup.quiet(kind.lower())], " "), comment.replace("`", ""))
                for name, kind, comment in view.columns
            ]
            widgets.plain_table((), [(row,) for row in rows])


def _editor(query: str | None) -> None:
    st.selectbox(
        "Examples",
        list(schema.EXAMPLES),
        None,
        key="sql/example",
        placeholder="Start from an example",
        label_visibility="collapsed",
        on_change=guarded(_choose_example),
    )
    with st.form("query", border=False):
        st.html("<style>textarea { font-family: 'Source Code Pro', monospace !important }</style>")
        key, text = _text_key(query), next(iter(schema.EXAMPLES.values())) if query is None else query
        st.text_area("Query", "" if key in st.session_state else text, 220, key=key, label_visibility="collapsed")
        with st.container(horizontal=True, vertical_alignment="center"):
            st.form_submit_button(
                "Run the query", type="primary", on_click=guarded(lambda: _choose(st.session_state[key]))
            )
            st.caption(f"Read-only DuckDB SQL, for up to {MAX_SECONDS:g} s and {MAX_ROWS:,} rows. Times are UTC.")


def _show_answer(answer: Answer) -> None:
    if answer.cut:
        st.warning(f"Only the first {MAX_ROWS:,} rows are shown and downloaded. Filter or aggregate for the rest.")
    with st.container(horizontal=True, vertical_alignment="center"):
        shown = url_state.tabs("show", {"table": "Table", "chart": "Chart"})
        st.download_button("Download as CSV", partial(as_csv, answer), "query.csv", "text/csv", on_click="ignore")
        st.download_button("Download as Parquet", partial(as_parquet, answer), "query.parquet", on_click="ignore")
        st.caption(display.count(len(answer.rows), "row"))
    if shown == "chart":
        _quick_chart(answer)
        return
    numbers = [name for name in numeric_columns(answer) if all(abs(cell or 0) < 2**53 for cell in cells(answer, name))]
    frame = pd.DataFrame({name: _column(answer, name, is_numeric=name in numbers) for name in answer.columns})
    digits = st.column_config.NumberColumn(format="%.15g")  # the default shows a drift of 1e-6 as 0
    reals = [name for name in numbers if float in map(type, cells(answer, name))]
    st.dataframe(frame, hide_index=True, column_config=dict.fromkeys(reals, digits), placeholder="NULL")


def _column(answer: Answer, name: str, *, is_numeric: bool) -> list[Any]:
    """Numbers that a browser can hold stay numbers, so that they sort. The rest become text."""
    return [cell if is_numeric or cell is None else cell_text(cell) for cell in cells(answer, name)]


def _quick_chart(answer: Answer) -> None:
    """Columns are chosen by their names, so the choices outlast an edit of the query."""
    names = {name: name for name in answer.columns}
    if not (numbers := {name: name for name in numeric_columns(answer)}):
        st.info("A chart needs a column of numbers.")
        return
    controls = st.columns(4)
    with controls[0]:
        marks = url_state.choice("Marks", "marks", {"point": "Points", "line": "Lines", "bar": "Bars"})
    with controls[1]:
        x = url_state.choice("Across", "x", names, default=next(iter(time_columns(answer)), None))
    with controls[2]:
        y = url_state.choice("Up", "y", numbers, default=numbers.get("value") or list(numbers)[-1])
    with controls[3]:
        plot = Plot(marks, x, y, url_state.choice("Colour", "colour", {"": "None"} | names, "page"))
    shown = url_state.paged(colour_sets(answer, plot), CHARTS_A_PAGE)
    widgets.charts([query_chart(answer, plot, groups) for groups in shown])


def _text_key(query: str | None) -> str:
    return f"sql/text/{query}"


def _choose(query: str) -> None:
    """Puts the query in the URL. Pressing the button again reads the history anew."""
    if query != st.query_params.get("query"):
        st.query_params["query"] = query
    st.session_state.pop(_OUTCOME, None)


def _choose_example() -> None:
    """The menu is emptied again, so that the same example can be chosen after an edit."""
    if name := st.session_state["sql/example"]:
        query = schema.EXAMPLES[name]
        st.query_params.from_dict({"query": query})
        st.session_state.update({"sql/example": None, _text_key(query): query})
        _choose(query)


def _stop(query: str) -> None:
    st.session_state[_OUTCOME] = query, None
