"""How pages find their Client: Streamlit runs them from a script, so nothing can be passed in."""

import streamlit as st

from bench.service.api.guard import ROLE_HEADER
from bench.service.local_client import LocalClient
from bench.service.service import Service
from dashboard.report import render

_client: LocalClient | None = None
_has_login = False


def bind(service: Service, *, has_login: bool = False) -> None:
    global _client, _has_login
    _client, _has_login = LocalClient.within(service, render, "dashboard"), has_login


def client() -> LocalClient:
    if _client is None:
        raise RuntimeError("The pages are part of the service. Start it with `inferwatch serve`.")
    return _client


def note_writes() -> None:
    """Called before a page reads anything, so that a write while it is being drawn counts as news."""
    st.session_state["writes"] = client().write_count


def has_news() -> bool:
    """Whether anything has been stored since this tab's page began to be drawn."""
    return bool(st.session_state.get("writes") != client().write_count)


def has_login() -> bool:
    return _has_login


def may_change() -> bool:
    """False for a viewer. Pages then leave their controls out, since a browser can still press a disabled one."""
    return not _has_login or st.context.headers.get(ROLE_HEADER) in ("operator", "owner")
