import pandas as pd
import streamlit as st

from bench.spec.display import when
from dashboard import widgets, words
from dashboard.run_detail import show_run
from dashboard.state import service
from storage import runs

MAX_RUNS = 1000

db = service().db

if run_id := st.query_params.get("run"):
    if run := runs.find(db, run_id):
        show_run(run)
        st.stop()
    st.warning("There is no such run in this data directory. These are the runs that it has.")

st.title("Runs", anchor=False)
recent = runs.recent(db, MAX_RUNS)
if not recent:
    widgets.nothing_yet("runs")
    st.stop()
rows = [
    {
        "Run": f"runs?run={run.run_id}",
        "Benchmark": run.benchmark,
        "Status": run.status,
        "Queued": when(run.queued_at),
        "Took": words.duration(run),
        "Started by": run.trigger,
        "Model": run.settings.get("model", ""),
        "Hardware": run.hardware or "",
        "Error": run.error or "",
    }
    for run in recent
]
link = st.column_config.LinkColumn(display_text="run=(.*)")
st.dataframe(
    pd.DataFrame(rows),
    hide_index=True,
    column_config={"Run": link},
    height="content" if len(rows) < 18 else 640,
)
if len(recent) == MAX_RUNS:
    st.caption(f"These are the last {MAX_RUNS:,} runs. The SQL page has them all.")
