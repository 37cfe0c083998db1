"""Draws a run: its finding, and then the view that answers its suite's question."""

from collections.abc import Callable

from dashboard.components import widgets
from dashboard.formatting import markup, messages
from dashboard.suite_views import accuracy, fidelity, lookahead, numerics, plain, retrieval, speculative, throughput
from dashboard.suite_views.shown import Shown

MAX_NOTES = 2  # between the finding and its picture
PARAMETERS = ("at", "cost", "cases", "query", "page", "flips")  # of the URL, which the views use
_VIEWS: dict[str, Callable[[Shown], None]] = {
    "throughput": throughput.show,
    "speculative": speculative.show,
    "accuracy": accuracy.show,
    "lookahead": lookahead.show,
    "retrieval": retrieval.show,
    "numerics": numerics.show,
    "fidelity": fidelity.show,
}


def menu_position(suite: str) -> int:
    """Suites without a view come last."""
    return [*_VIEWS, suite].index(suite)


def show_finding(shown: Shown) -> None:
    """The sentence, and what must be read with it: failed checks and warnings."""
    if shown.run.status == "succeeded":
        widgets.html(markup.finding(messages.of_run(shown.finding[0], shown.run)))
    rows = [(markup.tag("check failed", "red"), each.message) for each in shown.record.checks if not each.passed]
    rows += ((markup.tag("warning", "orange"), text) for text in shown.record.warnings)
    shown.notes(rows, MAX_NOTES if rows[MAX_NOTES + 1 :] else None)


def show_view(shown: Shown) -> None:
    """The pictures, and then the tables."""
    run = shown.run
    if run.pruned:
        widgets.notice(
            "pruned", "gray", "Its samples, details and log have been removed, so only its figures are shown."
        )
    has_records = not run.pruned and run.origin != "import"
    (_VIEWS.get(run.suite, plain.show) if has_records else plain.show)(shown)
