"""The Report page: chooses the days and the price of a report, and downloads it."""

from datetime import timedelta
from functools import partial

import streamlit as st

from bench.history.report_request import DEFAULT_DAYS, ReportRequest
from bench.spec.errors import InputError
from dashboard import navigation
from dashboard.components import url_state, widgets
from dashboard.components.download import download_button
from dashboard.formatting import words
from dashboard.state import client
from storage.records import now


def render() -> None:
    config = client().config()
    st.title("Report", anchor=False)
    st.text(
        "One HTML file for someone without access: capacity within the latency limits, cost per million tokens, and "
        "regressions with their causes. It holds no prompts and no outputs."
    )
    today = now().astimezone(config.zone).date()
    first, second, third = st.columns(3)
    with first:
        since = url_state.day("From", "from", today - timedelta(days=DEFAULT_DAYS - 1))
    with second:
        until = url_state.day("To", "to", today)
    with third:
        known = "Those of the config" if config.hourly_price else "None, so no costs"
        price = url_state.text("Hourly price of a machine", "price", placeholder=known)
    try:
        request = ReportRequest(str(since), str(until), hourly_price=_parse_price(price))
        request.days(config.zone)
    except InputError as error:
        widgets.notice("cannot be made", "red", words.capital(str(error)))
        return
    report, name = partial(client().report, request), f"inferwatch-{since}-to-{until}.html"
    download_button("Download the report", report, name, is_primary=True)
    st.caption("The same from a terminal:")
    option = f" --hourly-price {request.hourly_price:g}" if request.hourly_price else ""
    st.code(f"inferwatch report --from {since} --to {until}{option}", language="bash")
    st.page_link(navigation.page("compare"), label="For a report on two runs, compare them", icon=widgets.ARROW)


def _parse_price(text: str) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise InputError(f"the hourly price must be a number, such as 2.5; got {text!r}.") from None
