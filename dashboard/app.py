"""The script that Streamlit runs for every page view."""

import streamlit as st

from dashboard import widgets
from dashboard.state import service

st.set_page_config(page_title="Inferwatch", page_icon="📈", layout="wide")
# A user's name for something is a code span, which keeps it literal. In a heading it should not look like one.
st.html("""<style>
[data-testid='stMainBlockContainer'] { padding-top: 4rem; max-width: 90rem }
:is(h1, h4) code { all: unset !important }
</style>""")
page = st.navigation(
    [
        st.Page("views/overview.py", title="Overview", default=True),
        st.Page("views/alerts.py", title="Alerts"),
        st.Page("views/trends.py", title="Trends"),
        st.Page("views/runs.py", title="Runs"),
        st.Page("views/new_run.py", title="New run"),
        st.Page("views/sql.py", title="SQL"),
    ],
    position="top",
)
if error := service().config_error:
    widgets.notice("config not loaded", "red", f"{error}\nThe config from before that change stays in use.")
page.run()
