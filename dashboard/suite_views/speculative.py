"""Does drafting pay, and why did an output change?"""

import streamlit as st

from bench.spec.suite import on_server
from bench.suites.divergence import UNEXPLAINED
from dashboard.charts.shapes import Axis, Bar, Spot, curves, intervals
from dashboard.charts.style import Chart
from dashboard.components import url_state, widgets
from dashboard.formatting import markup, words
from dashboard.suite_views.shown import NO_TEXT, Shown, candidates, margin, point_without

PAGE = 8


def show(shown: Shown) -> None:
    widgets.charts([_speedups(shown), _positions(shown)])
    shown.figures()
    _divergences(shown)


def _speedups(shown: Shown) -> Chart | None:
    bars = [
        Bar(
            words.capital(str(result.params.get("category", "all prompts"))),
            point_without(result.params, "category"),
            value,
            result.ci_low,
            result.ci_high,
            shown.value("predicted_speedup", result.params),
        )
        for result, value in shown.known("speedup")
    ]
    if not bars:
        return None
    layers, height = intervals(bars, Axis("Speedup (times plain decoding)", from_zero=False), ("1×: no gain", 1))
    note = "higher is better · ◇ predicted" if any(bar.predicted for bar in bars) else "higher is better"
    return shown.chart(layers, "Speedup by category", note, max(280, height))


def _positions(shown: Shown) -> Chart | None:
    found = shown.known("position_acceptance")
    if (
        len({point_without(result.params, "position", "category") for result, _ in found}) > 1
    ):  # then categories would crowd it
        spots = [
            Spot(point_without(r.params, "position"), float(r.params["position"]), value, r.ci_low, r.ci_high)
            for r, value in shown.known("position_acceptance", without="category")
        ]
    else:
        spots = [Spot(str(r.params.get("category", "all prompts")), float(r.params["position"]), v) for r, v in found]
    if not spots:
        return None
    axes = (
        Axis("Position in the draft", from_zero=False, is_whole=True),
        Axis("Drafts accepted up to there (%)", is_share=True),
    )
    among = "of all drafts" if on_server(shown.run.settings) else "of the drafts that were that long"
    return shown.chart(curves(spots, *axes), "Acceptance by position", f"{among} · higher is better")


def _divergences(shown: Shown) -> None:
    st.subheader("Where the outputs part", anchor=False)
    if not (found := shown.details("divergence")):
        if not (rates := [value for _, value in shown.known("identical_rate")]):
            st.text("Sampled outputs are not compared.")
        else:
            st.text("Every output equals the plain one." if min(rates) == 1 else "Some outputs only end earlier.")
        return
    transcripts = {
        (each.case_id, each.arm, words.point(each.params)): each.data for each in shown.details("transcript")
    }
    rows = []
    for each in url_state.paged(sorted(found, key=lambda each: each.data["verdict"] != UNEXPLAINED), PAGE):
        data, at = each.data, words.point(each.params)
        plain, drafted = transcripts[each.case_id, "plain", ""], transcripts[each.case_id, "speculative", at]
        verdict = markup.tag(data["verdict"], "red" if data["verdict"] == UNEXPLAINED else "gray")
        prompt = plain["prompt"][:200] if shown.has_text else ""
        about = markup.joined([markup.over(verdict, ", ".join(filter(None, (at, margin(data))))), prompt], "<br>")
        texts = markup.side_by_side(plain["output"], drafted["output"]) if shown.has_text else (NO_TEXT, NO_TEXT)
        tops = (candidates(data[f"{arm}_top"]) for arm in ("plain", "speculative"))
        rows.append((about, *(markup.joined(pair, "<br><br>") for pair in zip(texts, tops, strict=True))))
    widgets.plain_table(("Prompt", "Plain", "Speculative"), rows, even=True, first="26%")
