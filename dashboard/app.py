"""The script that Streamlit runs for every page view."""

from pathlib import Path

import streamlit as st

from bench.service.api.login import SIGN_OUT
from dashboard import navigation
from dashboard.components import failures, widgets
from dashboard.formatting import markup
from dashboard.state import client, has_login, may_change

FOLDER = Path(__file__).parent

page = st.navigation([navigation.page(name) for name in navigation.TITLES], position="top")
st.set_page_config(page_title=f"{page.title} · Inferwatch", page_icon=FOLDER / "icon.svg", layout="wide")
st.logo((FOLDER / "logo.svg").read_text())
st.html(f"<style>{(FOLDER / 'frame.css').read_text()}{markup.STYLE}</style>")
st.html(f"<script>{(FOLDER / 'menu.js').read_text()}</script>", unsafe_allow_javascript=True)
config_error, problems = client().config_error_and_problems()
if config_error:
    widgets.notice("config not loaded", "red", f"{config_error}\nThe config from before that change stays in use.")
for problem in problems:
    widgets.notice("service failing", "red", problem)
if has_login():
    role = "operator" if may_change() else "viewer, read-only"
    script = (FOLDER / "signed_out.js").read_text()
    st.html(
        f'<div class="iw-role">{role} · <a href="{SIGN_OUT}" target="_self">Sign out</a></div>'
        f"<script>{script}</script>",
        unsafe_allow_javascript=True,
    )
failures.show_failed_callback()
with failures.drawing():
    page.run()
