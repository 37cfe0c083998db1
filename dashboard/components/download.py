"""A button that downloads a file which depends on the page's fields.

Streamlit's own download button is bound to the values of the last drawing. A click straight after typing would get
the file for the value before, or none.
"""

import base64
import re
import uuid
from collections.abc import Callable

import streamlit as st

from bench.spec.errors import InputError
from dashboard.components import url_state, widgets
from dashboard.components.failures import guarded
from dashboard.formatting import words

_SAVE = """<script>{{
  const bytes = Uint8Array.from(atob("{content}"), (each) => each.charCodeAt(0));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.download = "{name}";
  if (window.inferwatchDownload !== "{click}") link.click();
  window.inferwatchDownload = "{click}";
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}}</script>"""


def download_button(label: str, make: Callable[[], str], name: str, *, is_primary: bool = False) -> None:
    """The click draws the page again, and `make` is called then. So the file has the values that the page shows."""
    if not st.button(label, on_click=guarded(url_state.keep_shown), type="primary" if is_primary else "secondary"):
        return
    try:
        with st.spinner("Making the file"):
            content = base64.b64encode(make().encode()).decode()
    except InputError as error:
        widgets.notice("cannot be made", "red", words.capital(str(error)))
        return
    script = _SAVE.format(content=content, name=re.sub(r"[^\w.-]", "-", name), click=uuid.uuid4())
    st.html(script, unsafe_allow_javascript=True)
