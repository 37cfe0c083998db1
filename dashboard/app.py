"""The script that Streamlit runs for every page view."""

import streamlit as st

st.set_page_config(page_title="Inferwatch", page_icon="📈", layout="wide")
st.html("<style>[data-testid='stMainBlockContainer'] { padding-top: 4rem; max-width: 90rem }</style>")
st.navigation(
    [
        st.Page("views/overview.py", title="Overview", default=True),
        st.Page("views/trends.py", title="Trends"),
        st.Page("views/runs.py", title="Runs"),
        st.Page("views/new_run.py", title="New run"),
        st.Page("views/sql.py", title="SQL"),
    ],
    position="top",
).run()
