"""Draws a run with the view that answers its suite's question. A suite without one gets its headline figures."""

from collections.abc import Callable

from dashboard.components import widgets
from dashboard.state import client
from dashboard.suite_views import accuracy, fidelity, lookahead, numerics, retrieval, speculative, throughput
from dashboard.suite_views.shown import Shown
from storage.records import Run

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


def show(run: Run) -> None:
    record = client().get_run(run.run_id)
    widgets.verdicts(record)
    if run.pruned:
        widgets.notice(
            "pruned", "gray", "Its samples, details and log have been removed, so only its figures are shown."
        )
    has_records = not run.pruned and run.origin != "import"
    view = _VIEWS.get(run.suite, Shown.figures) if has_records else Shown.figures
    view(Shown(run, record.results))
