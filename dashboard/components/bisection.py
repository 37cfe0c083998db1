"""The finding of a bisection, and lists of commits."""

from collections.abc import Sequence
from typing import Any

import streamlit as st
from markupsafe import Markup

from bench.experiments.bisect.finding import Bisection
from bench.spec.display import count
from dashboard.charts.bisection import bisection_chart
from dashboard.components import widgets
from dashboard.formatting import markup, messages, tables
from storage.records import Commit

_COLOURS: dict[str | None, markup.Colour] = {"found": "red", "range": "orange"}


def show_finding(finding: dict[str, Any]) -> None:
    """Also that of a bisection which is still running, or was stopped."""
    found = Bisection.from_json(finding)
    if found.verdict:
        sentences = " ".join(filter(None, (found.in_words(), messages.of_experiment(found.change_in_words()))))
        widgets.notice(found.verdict, _COLOURS.get(found.verdict, "gray"), sentences)
    for note in found.notes():
        widgets.notice("note", "orange", messages.of_experiment(note))
    widgets.charts([bisection_chart(found)])
    if found.verdict and found.commits:
        show_commits(found.commits[::-1], len(found.candidates))
    if found.differences:
        st.text("These differ instead:")
        widgets.html(tables.differences(found.differences))
    key = " A dot is a run, and a bar is a revision's median." if found.readings else ""
    st.caption(f"{count(found.runs, 'run')} and {count(found.builds, 'build')}.{key}")


def show_commits(commits: Sequence[Commit], total: int) -> None:
    rows = [(commit_link(each), markup.over(each.subject, each.author)) for each in commits]
    widgets.plain_table((), rows, even=True, first="11rem")
    if total > len(commits):
        st.caption(f"And {total - len(commits):,} more.")


def commit_link(commit: Commit) -> Markup:
    if not commit.url:
        return Markup("<code>{}</code>").format(commit.short)
    link = '<a class="link" href="{}" target="_blank" rel="noopener noreferrer"><code>{}</code> diff</a>'
    return Markup(link).format(commit.url, commit.short)
