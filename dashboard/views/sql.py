"""The SQL page: a read-only query of the history, as a table, a chart or a download."""

from functools import partial
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from bench.history.sql_output import answer_query, as_csv, as_parquet, cell_text
from bench.spec import display
from bench.spec.errors import InputError
from dashboard.charts.style import colour_by, number_axis, table, titled
from dashboard.components import url_state, widgets
from dashboard.components.failures import guarded
from dashboard.data import schema
from dashboard.formatting import markup
from dashboard.state import client
from storage.errors import StorageError
from storage.sandbox import MAX_SECONDS, Answer

MAX_ROWS = 10_000
MAX_DRAWN = 2_000
MAX_COLOURS = 12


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
    try:
        if st.session_state.get("sql/answer", (None,))[0] != query:
            st.session_state["sql/answer"] = query, answer_query(client().snapshot(), query, MAX_ROWS)
    except (InputError, StorageError) as error:
        st.error("The query failed.")
        st.code(str(error), language=None, wrap_lines=True)
        return
    _show_answer(st.session_state["sql/answer"][1])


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
        key, text = f"sql/text/{query}", next(iter(schema.EXAMPLES.values())) if query is None else query
        st.text_area("Query", text, height=220, key=key, label_visibility="collapsed")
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
    digits = st.column_config.NumberColumn(format="%.6g")  # the default shows a drift of 1e-6 as 0
    reals = [name for name, kind in zip(answer.columns, answer.types, strict=True) if kind in ("DOUBLE", "FLOAT")]
    frame = pd.DataFrame({name: _column(answer, index) for index, name in enumerate(answer.columns)})
    st.dataframe(frame, hide_index=True, column_config=dict.fromkeys(reals, digits))


def _is_numeric(answer: Answer, index: int) -> bool:
    cells = [row[index] for row in answer.rows if row[index] is not None]
    return bool(cells) and all(type(cell) in (int, float) and abs(cell) < 2**53 for cell in cells)


def _column(answer: Answer, index: int) -> list[Any]:
    """Numbers stay numbers, so that they sort; the rest become text."""
    numeric = _is_numeric(answer, index)
    return [row[index] if numeric or row[index] is None else cell_text(row[index]) for row in answer.rows]


def _quick_chart(answer: Answer) -> None:
    names = {str(index): name for index, name in enumerate(answer.columns)}
    times = [key for key in names if answer.types[int(key)].startswith(("TIMESTAMP", "DATE"))]
    if not (numbers := {key: name for key, name in names.items() if _is_numeric(answer, int(key))}):
        st.info("A chart needs a column of numbers.")
        return
    controls = st.columns(4)
    with controls[0]:
        kind = url_state.choice("Marks", "marks", {"point": "Points", "line": "Lines", "bar": "Bars"})
    with controls[1]:
        x = url_state.choice("Across", "x", names, default=next(iter(times), None))
    with controls[2]:
        y = url_state.choice(
            "Up", "y", numbers, default=next((k for k in numbers if names[k] == "value"), list(numbers)[-1])
        )
    with controls[3]:
        group = url_state.choice("Colour", "colour", {"": "None"} | names)
    groups = [str(cell)[:60] for cell in _column(answer, int(group))] if group else [""] * len(answer.rows)
    kept = list(dict.fromkeys(groups))[:MAX_COLOURS]
    across = [f"{cell}Z" if cell and answer.types[int(x)] == "TIMESTAMP" else cell for cell in _column(answer, int(x))]
    # Under names of our own: Vega would read the user's as paths.
    cells = zip(across, _column(answer, int(y)), groups, strict=True)
    rows = [{"x": one, "y": two, "group": name} for one, two, name in cells if name in kept][:MAX_DRAWN]
    scale = "T" if x in times else "Q" if x in numbers and kind != "bar" else "N"
    chart = getattr(table(rows), f"mark_{kind}")(
        **({"point": True} if kind == "line" else {"filled": True, "opacity": 1})
    ).encode(
        x=alt.X(
            f"x:{scale}",
            title=names[x],
            sort=None,
            axis=alt.Axis(tickCount=8, labelLimit=200),
            scale=alt.Scale(type="utc") if x in times else alt.Undefined,
        ),
        y=alt.Y("y:Q", title=names[y], axis=number_axis(), stack=None),
        color=colour_by("group", kept),
        tooltip=[alt.Tooltip(f"x:{scale}", title=names[x]), alt.Tooltip("y:Q", title=names[y])],
        **({"xOffset": "group:N"} if kind == "bar" and scale == "N" else {}),
    )
    cut = f"{len(rows):,} of {len(answer.rows):,} rows" if len(rows) < len(answer.rows) else ""
    widgets.charts([titled([chart], f"{names[y]} by {names[x]}", [cut])])


def _choose(query: str) -> None:
    """Puts the query in the URL. Pressing the button again reads the history anew."""
    if query != st.query_params.get("query"):
        st.query_params.from_dict({"query": query})
    st.session_state.pop("sql/answer", None)


def _choose_example() -> None:
    if name := st.session_state["sql/example"]:
        _choose(schema.EXAMPLES[name])
