"""Keeps an error from replacing the page.

Streamlit calls a control's callback before the script, and draws nothing if that raises. So every callback is given
to Streamlit as `guarded(callback)`, which a test checks.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

import streamlit as st
from markupsafe import Markup

from bench.spec.errors import InputError, RunError
from dashboard.formatting import markup, words
from storage.errors import StorageError

P = ParamSpec("P")

FAULT = "It is a fault in Inferwatch, and the service's output has the details."
_KEY = "failure of a callback"


def guarded(callback: Callable[P, object]) -> Callable[P, None]:
    """If the callback raises, the page is drawn as usual, with the reason over it."""

    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            callback(*args, **kwargs)
        except Exception as error:
            st.session_state[_KEY] = _reason(error)
            st.rerun()  # the whole page, also for a control in a fragment

    return call


def show_failed_callback() -> None:
    """The message floats, since the control may be far down the page. Its place is kept, so that nothing moves."""
    place = st.empty()
    if reason := st.session_state.pop(_KEY, None):
        content = markup.joined([markup.tag("not done", "red"), reason], " ")
        place.html(str(Markup('<div class="floating" role="alert">{}</div>').format(content)))


@contextmanager
def drawing() -> Iterator[None]:
    """What has been drawn before an error stays, and the reason follows it."""
    try:
        yield
    except Exception as error:
        st.error("The rest of this page could not be drawn.")
        st.text(_reason(error))


def _reason(error: Exception) -> str:
    if isinstance(error, InputError | RunError | StorageError):
        return words.capital(str(error))
    logging.getLogger("inferwatch").error("A page failed", exc_info=error)
    return FAULT
