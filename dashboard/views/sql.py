import pandas as pd
import streamlit as st

from bench.service.answers import as_csv, cell_text
from dashboard.state import service
from storage.connection import StorageError
from storage.examples import EXAMPLES
from storage.sandbox import MAX_SECONDS, Answer, QueryError

MAX_ROWS = 10_000


def frame(answer: Answer) -> pd.DataFrame:
    """Columns of numbers stay numbers, so that they sort; the rest become text."""
    columns: dict[str, list[object]] = {}
    for index, name in enumerate(answer.columns):
        cells = [row[index] for row in answer.rows]
        numeric = all(type(cell) in (int, float) and abs(cell) < 2**53 for cell in cells if cell is not None)
        columns[name] = [cell if numeric or cell is None else cell_text(cell) for cell in cells]
    return pd.DataFrame(columns)


st.title("SQL", anchor=False)
st.caption(
    "Read-only DuckDB SQL over the views `runs`, `results`, `samples`, `details`, `checks` and `alerts`. "
    f"`DESCRIBE results` lists a view's columns. Limits: {MAX_SECONDS:g} s and {MAX_ROWS:,} rows."
)
example = st.selectbox("Start from an example", list(EXAMPLES))
with st.form("query", border=False):
    st.html("<style>textarea { font-family: 'Source Code Pro', monospace !important }</style>")
    query = st.text_area("Query", EXAMPLES[example], height=180, key=f"query/{example}")
    submitted = st.form_submit_button("Run the query", type="primary")
if not submitted:
    st.stop()

try:
    answer = service().sql(query, MAX_ROWS)
except (QueryError, StorageError) as error:
    st.error("The query failed.")
    st.code(str(error), language=None, wrap_lines=True)
    st.stop()
if answer.cut:
    st.warning(f"Only the first {MAX_ROWS:,} rows are shown. Filter or aggregate for the rest.")
digits = st.column_config.NumberColumn(format="%.6g")  # the default shows a drift of 1e-6 as 0
reals = [name for name, kind in zip(answer.columns, answer.types, strict=True) if kind in ("DOUBLE", "FLOAT")]
st.dataframe(frame(answer), hide_index=True, column_config=dict.fromkeys(reals, digits))
with st.container(horizontal=True, vertical_alignment="center"):
    st.download_button("Download as CSV", as_csv(answer), "query.csv", "text/csv", on_click="ignore")
    st.caption(f"{len(answer.rows):,} row{'s' * (len(answer.rows) != 1)}")
