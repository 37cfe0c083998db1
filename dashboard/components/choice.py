"""The finding of a choice."""

from functools import partial
from typing import Any

import streamlit as st

from bench.experiments.choose.finding import Choice
from bench.history.report_request import ReportRequest
from dashboard.charts.frontier import frontier_chart
from dashboard.components import widgets
from dashboard.formatting import markup
from dashboard.formatting.choice import notes, options_table
from dashboard.state import client


def show_finding(finding: dict[str, Any]) -> None:
    found = Choice.from_json(finding)
    widgets.html(markup.heading(found.sentence, ""))
    widgets.charts([frontier_chart(found)])
    widgets.html(markup.joined([options_table(found), notes(found), markup.quiet(found.basis_in_words())]))
    page = partial(client().report, ReportRequest(choice=found.experiment_id))
    st.download_button("Download as a page", page, "choice.html", "text/html", on_click="ignore")
