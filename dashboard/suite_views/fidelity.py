"""Is the deployment still the model, and where does it differ most?"""

import streamlit as st
from markupsafe import Markup

from bench.spec.display import number
from dashboard.charts.shapes import Bar, intervals
from dashboard.charts.style import Chart
from dashboard.components import url_state, widgets
from dashboard.formatting import markup, words
from dashboard.suite_views.shown import NO_TEXT, Shown, candidates, spelt
from storage.records import Detail

PAGE = 6
PROMPT_LENGTH = 160


def show(shown: Shown) -> None:
    widgets.charts([_margins(shown)])
    shown.figures()
    _worst_tokens(shown)


def _worst_tokens(shown: Shown) -> None:
    st.subheader("The worst tokens", anchor=False)
    if not (worst := sorted(shown.details("worst_token"), key=lambda each: -each.data["margin"])):
        st.text("Every token was the reference's first choice." if shown.known("mean_margin") else "None was scored.")
        return
    if not shown.has_text:
        st.text(NO_TEXT)
        return
    prompts = {each.case_id: each.data["prompt"] for each in shown.details("reply")}
    rows = [
        (
            markup.over(f"{number(each.data['margin'])} nats", f"{each.case_id}, {words.point(each.params)}"),
            markup.over(_in_its_text(each), _shortened(prompts[each.case_id])),
            candidates([(each.data["served"], each.data["served_logprob"])]),
            candidates(each.data["reference_top"]),
        )
        for each in url_state.paged(worst, PAGE)
    ]
    widgets.plain_table(("Margin", "The reply, over its prompt", "Served", "The reference's choices"), rows)
    st.caption("Beside each token is its log-probability in the reference. Up to three are kept from each reply.")


def _in_its_text(detail: Detail) -> Markup:
    data = detail.data
    token = data["served"] if data["served"].strip() else spelt(data["served"])
    start = "…" if data["has_more_before"] else ""
    return Markup('{}{}<mark class="first">{}</mark>{}').format(start, data["before"], token, data["after"])


def _shortened(prompt: str) -> str:
    line = " ".join(prompt.split())
    return line if len(line) <= PROMPT_LENGTH else f"{line[:PROMPT_LENGTH]}…"


def _margins(shown: Shown) -> Chart | None:
    bars = [
        Bar(words.capital(words.point(result.params)), label, value, result.ci_low, result.ci_high)
        for metric, label in (("mean_margin", "measured"), ("rounding_margin", "the most that rounding allows"))
        for result, value in shown.known(metric)
    ]
    if not bars:
        return None
    layers, height = intervals(bars, shown.axis("mean_margin"))
    return shown.chart(layers, "Margin beside rounding", "lower is better", height)
