"""The script that Streamlit runs for every page view."""

from pathlib import Path

import streamlit as st

from bench.service.api.login import SIGN_OUT
from dashboard import navigation
from dashboard.components import failures, widgets
from dashboard.formatting import markup
from dashboard.state import client, has_login, may_change

st.set_page_config(page_title="Inferwatch", page_icon="📈", layout="wide")
# A user's name for something is a code span, which keeps it literal. In a heading it should not look like one.
st.html(f"""<style>
[data-testid='stMainBlockContainer'] {{ padding: 3.5rem 3rem 4rem; max-width: 90rem }}
h1 code {{ all: unset !important }}
.iw-role {{ position: fixed; bottom: .4rem; right: 1.2rem; font-size: .8rem; opacity: .75; z-index: 1 }}
{markup.STYLE}
</style>""")
page = st.navigation([navigation.page(name) for name in navigation.TITLES], position="top")
config_error, problems = client().config_error_and_problems()
if config_error:
    widgets.notice("config not loaded", "red", f"{config_error}\nThe config from before that change stays in use.")
for problem in problems:
    widgets.notice("service failing", "red", problem)
if has_login():
    role = "operator" if may_change() else "viewer, read-only"
    script = Path(__file__).with_name("signed_out.js").read_text()
    st.html(
        f'<div class="iw-role">{role} · <a href="{SIGN_OUT}" target="_self">Sign out</a></div>'
        f"<script>{script}</script>",
        unsafe_allow_javascript=True,
    )
failures.show_failed_callback()
with failures.drawing():
    page.run()
