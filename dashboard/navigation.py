"""The list of pages. To add one, write views/NAME.py with a `render()`, and give it a line here."""

from importlib import import_module

import streamlit as st
from streamlit.navigation.page import StreamlitPage

from dashboard import state

# Each page's title by its name, which is also its URL path. They are in the menu's order, and the first is at /.
TITLES = {
    "overview": "Overview",
    "alerts": "Regressions",
    "trends": "Trends",
    "suites": "Suites",
    "runs": "Runs",
    "compare": "Compare",
    "experiments": "Experiments",
    "new_run": "New run",
    "schedules": "Schedules",
    "sql": "SQL",
    "report": "Report",
}


def page(name: str) -> StreamlitPage:
    """The page for the menu or for a link. Its view is imported when it is opened, so views can link to each other."""

    def render() -> None:
        state.note_writes()
        import_module(f"dashboard.views.{name}").render()

    return st.Page(render, title=TITLES[name], url_path=name, default=name == next(iter(TITLES)))
