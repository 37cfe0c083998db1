import streamlit as st

from bench.spec.display import point_label, when
from bench.spec.registry import find_metric
from dashboard import alert_cards, widgets, words
from dashboard.charts import trend_chart
from dashboard.state import service
from storage import alerts, history, runs

MAX_CHANGES = 3

db = service().db

st.title("Trends", anchor=False)
workloads = {str(run.workload_id): run for run in runs.latest_of_workloads(db)}
if not workloads:
    widgets.nothing_yet("results")
    st.stop()

labels = words.workload_labels(list(workloads.values()))
left, right = st.columns([3, 1])
with left:
    workload = widgets.linked_choice("Workload", "workload", labels)
latest = workloads[workload]
all_series = history.series_of_workload(db, workload)
if not all_series:
    st.info("The runs of this workload gave no results.")
    st.stop()
metrics = {series.metric: find_metric(latest, series.metric) for series in all_series}
with right:
    metric = metrics[widgets.linked_choice("Metric", "metric", {name: m.label for name, m in metrics.items()})]

direction = f" {metric.better.capitalize()} is better." if metric.better else ""
st.text(f"{metric.definition}{direction}")
chosen = [series for series in all_series if series.metric == metric.name]
columns = min(2, len(chosen))
for start in range(0, len(chosen), columns):
    for column, series in zip(st.columns(columns), chosen[start:], strict=False):
        with column.container(border=True):
            st.text(point_label(series.params).capitalize() or metric.label)
            changes = alerts.of_series(db, series.series_id)
            if points := history.points(db, series.series_id, confirmations=True):
                doubted = [each for each in changes if each.kind == "improvement" and alert_cards.changed_outputs(each)]
                st.altair_chart(trend_chart(points, changes, metric, doubted=doubted), width="stretch")
            else:
                st.info("No run has a value for this yet.")
            for alert in [each for each in changes if each.state != "dismissed"][-MAX_CHANGES:]:
                alert_cards.line(alert, f"{when(alert.started_at)}: {alert.message}")
st.caption(
    "Each point is a run, and opens it. Whiskers are its own 95% interval. A hollow point was timed while other "
    "programs used the machine, and raises no alert. A diamond is a run made to confirm a change. A dashed line is an "
    "open alert or a gain whose outputs changed too (orange), a closed alert (grey) or an improvement (green)."
)
