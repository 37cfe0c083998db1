"""How far does batching move the logits, and are the answers still the pinned ones?"""

import streamlit as st
from markupsafe import Markup

from bench.suites.numerics.pinned import CHANGED, GREEDY
from dashboard.charts.shapes import Axis, Bar, Spot, curves, intervals
from dashboard.charts.style import Chart
from dashboard.components import url_state, widgets
from dashboard.data import runs
from dashboard.formatting import markup, words
from dashboard.state import client
from dashboard.suite_views.shown import NO_TEXT, Shown, candidates, margin
from storage.records import CONCLUSION, Detail

PAGE = 6
CONTEXT = 160  # characters before a flip


def show(shown: Shown) -> None:
    widgets.charts([_by_step(shown), _by_size(shown)])
    shown.figures()
    _flips(shown)
    st.subheader("These answers beside the pinned ones", anchor=False)
    pinned_answers(shown, everything=True)


def _by_step(shown: Shown) -> Chart | None:
    """The reference is left out: it is another model's or precision's error, on a scale of its own."""
    worst: dict[str, dict[int, float]] = {words.point(each.params): {} for each, _ in shown.known("flip_rate")}
    for sample in shown.samples("logprob_drift"):
        if sample.arm != "reference":
            own, step = worst.setdefault(words.point(sample.params), {}), int(sample.case_id.rpartition("/")[2])
            own[step] = max(own.get(step, 0), sample.value)
    if not (spots := [Spot(name, step, own[step]) for name, own in worst.items() for step in sorted(own)]):
        return None
    layers = curves(spots, Axis("Step of the output", is_whole=True), Axis("Largest drift from itself (nats)"))
    return shown.chart(layers, "Drift by step", "lower is better")


def _by_size(shown: Shown) -> Chart | None:
    bars = [
        Bar(words.capital(words.point(result.params)), label, value)
        for metric, label in (("max_logprob_drift", "largest"), ("p99_logprob_drift", "99th percentile"))
        for result, value in shown.known(metric)
    ]
    if not bars:
        return None
    layers, height = intervals(bars, Axis("Drift of a log-probability (nats)"))
    return shown.chart(layers, "Drift by batch", "lower is better", max(280, height))


def _flips(shown: Shown) -> None:
    st.subheader("Flips", anchor=False)
    if not (flips := sorted(shown.details("flip"), key=lambda each: -each.data["margin"])):
        st.text("No step preferred another token." if shown.known("flip_rate") else "No step could be probed.")
        return
    rows = [
        (
            markup.over(
                words.capital(words.point(each.params)),
                f"{each.case_id.rpartition('/')[0]}, step {each.data['step']}, {margin(each.data)}",
            ),
            f"…{each.data['before'][-CONTEXT:]}" if shown.has_text else NO_TEXT,
            *_sides(each),
        )
        for each in url_state.paged(flips, PAGE, "flips")
    ]
    widgets.plain_table(("Where", "The text so far", "This model, one token a call", "Compared with"), rows, even=True)


def _sides(flip: Detail) -> tuple[Markup, Markup]:
    """The candidates of the tested model at one token a call, and those of what it is held against."""
    single, batched = (candidates(flip.data[name]) for name in ("single", "batched"))
    if flip.arm == "reference":  # its probes take the reference as their transcript
        return batched, markup.over(single, "the reference")
    return single, markup.over(batched, "the same call again" if flip.arm == "control" else "in the batch")


def pinned_answers(shown: Shown, *, everything: bool) -> None:
    """Draws the answers beside the pinned ones, changed ones first. Without `everything`, only a few changed ones."""
    pin = next((each.data["pinned_run"] for each in shown.details(CONCLUSION) if "pinned_run" in each.data), None)
    if not pin:
        st.text("This is the first run of its kind, so later runs are held to its answers.")
        return
    then = {d.case_id: d.data for d in client().read(runs.details, pin, "transcript") if d.arm == GREEDY}
    changed = {each.case_id: each.data for each in shown.details("pinned_divergence")}
    now = [each for each in shown.details("transcript") if each.arm == GREEDY and each.case_id in then]
    now.sort(key=lambda each: each.case_id not in changed)
    rows = []
    for each in url_state.paged(now, PAGE) if everything else now[: min(len(changed), PAGE // 2)]:
        why, old = changed.get(each.case_id), then[each.case_id]
        verdict = (
            markup.tag(why["verdict"], "red" if why["verdict"] == CHANGED else "gray")
            if why
            else markup.tag("the same", "green")
        )
        has_text = shown.has_text and isinstance(old["tokens"], list)
        texts = markup.side_by_side(old["output"], each.data["output"]) if has_text else (NO_TEXT, NO_TEXT)
        prompt = each.data["prompt"][:200] if shown.has_text else each.case_id
        rows.append(
            (
                markup.joined(
                    [prompt, markup.joined([verdict, markup.quiet(margin(why) if why else "")], " ")], "<br>"
                ),
                *texts,
            )
        )
    if rows:
        widgets.plain_table(("Prompt", "Pinned output", "This run's"), rows, even=True)
    if len(changed) > len(rows) and not everything:
        st.caption(f"{len(changed) - len(rows)} more have changed: see the run.")
