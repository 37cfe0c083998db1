"""A run as the suites' views look at it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import streamlit as st
from markupsafe import Markup

from bench.service.records import RunRecord, RunResult
from bench.spec.display import count, number
from bench.spec.errors import InputError
from bench.spec.finding import Figure, Results, finding
from bench.spec.registry import find_metric, load_suite
from bench.spec.suite import Metric, Suite
from dashboard.charts.shapes import Axis
from dashboard.charts.style import Chart, axis_title, titled
from dashboard.components import widgets
from dashboard.data import runs
from dashboard.formatting import markup, messages, tables, words
from dashboard.state import client
from storage.records import Detail, Params, Run, Sample

NO_TEXT = "This run kept no text."


@dataclass(frozen=True)
class Shown:
    run: Run
    record: RunRecord

    @classmethod
    def of(cls, run: Run) -> "Shown":
        return cls(run, client().get_run(run.run_id))

    @property
    def results(self) -> Sequence[RunResult]:
        return self.record.results

    @cached_property
    def finding(self) -> tuple[str, list[str]]:
        """The sentence that it opens with, and its other conclusions."""
        return finding(self._suite, self._declared, self.record.conclusions)

    @cached_property
    def _suite(self) -> Suite[Any] | None:
        try:
            return load_suite(self.run.suite, self.run.settings)
        except InputError:  # it is no longer installed, or the run is of a plain CSV file
            return None

    @property
    def _declared(self) -> Results:
        return Results(self.results, partial(find_metric, self.run))

    def notes(self, rows: Sequence[tuple[Markup, str]], unfolded: int | None = None) -> None:
        """Draws messages, each beside its tag. Those after the first `unfolded` open on a click."""

        def table(part: Sequence[tuple[Markup, str]]) -> Markup:
            return markup.table(
                (), [(tag, messages.of_run(text, self.run)) for tag, text in part], even=True, first="9rem"
            )

        first = rows[:unfolded]
        if rest := rows[len(first) :]:
            widgets.html(table(first) + markup.folded(f"{len(rest)} more", table(rest)))
        elif rows:
            widgets.html(table(rows))

    def headlines(self) -> list[Figure]:
        return self._declared.headlines()

    @property
    def has_text(self) -> bool:
        return bool(self.run.settings.get("keep_text", True))

    def metric(self, name: str) -> Metric:
        return find_metric(self.run, name)

    def known(self, metric: str, *, without: str = "") -> list[tuple[RunResult, float]]:
        return [
            (r, r.value) for r in self.results if r.metric == metric and r.value is not None and without not in r.params
        ]

    def value(self, metric: str, params: Params) -> float | None:
        return next((value for each, value in self.known(metric) if each.params == params), None)

    def axis(self, metric: str, **options: bool) -> Axis:
        return Axis(axis_title(self.metric(metric)), self.metric(metric).is_share, **options)

    def chart(self, layers: Sequence[Any], title: str, better: str, height: int = 280) -> Chart:
        return titled(layers, title, (better, words.engine(self.run)), height)

    def figures(self) -> None:
        """Draws what follows the pictures: the other conclusions, the checks that passed and the headline figures."""
        rows = [(markup.tag("finding", "blue"), text) for text in self.finding[1]]
        if passed := [check.message for check in self.record.checks if check.passed]:
            rows.append((markup.tag(f"{count(len(passed), 'check')} passed", "green"), "\n".join(passed)))
        self.notes(rows)
        for table in tables.results(self.run, self.headlines()):
            widgets.html(table)
        st.caption("Under each figure, and as a whisker in each chart: its 95% interval within this run.")

    def samples(self, *metrics: str) -> list[Sample]:
        return [each for each in client().read(runs.samples, self.run.run_id, *metrics) if each.value is not None]

    def details(self, *kinds: str) -> list[Detail]:
        return client().read(runs.details, self.run.run_id, *kinds)


def point_without(params: Params, *without: str) -> str:
    return words.point({name: value for name, value in params.items() if name not in without})


def spelt(token: str) -> str:
    """With its blank space made visible."""
    return repr(token)[1:-1].replace(" ", "␣") or "(end)"


def candidates(top: Sequence[Sequence[Any]]) -> Markup:
    """Tokens with their log-probabilities, a line each."""
    lines = (markup.joined([markup.tag(spelt(text)), f"{logprob:.4f}"], " ") for text, logprob in top)
    return markup.joined(lines, "<br>")


def margin(data: dict[str, Any]) -> str:
    if data.get("margin") is None:
        return "margin unknown"
    bound = "at least " if data.get("margin_is_lower_bound") else ""
    return f"margin {bound}{number(data['margin'])} nats"
