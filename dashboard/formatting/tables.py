"""Tables of results, verdicts and differences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from bench.experiments.compare.finding import Comparison
from bench.regressions.causes import changed_arguments, fact_text
from bench.spec.finding import Figure
from bench.spec.registry import find_metric
from bench.spec.suite import Metric
from dashboard.formatting import markup, messages, words
from dashboard.suite_views.wording import fold_arm
from storage.records import Run

MAX_COLUMNS = 6


def estimate(result: Figure, metric: Metric) -> Markup:
    return markup.over(words.figure(result.value, metric), words.bounds(result.ci_low, result.ci_high, metric))


def results(run: Run, found: Sequence[Figure]) -> list[Markup]:
    """A row for each point, and a column for each metric. Points with the same parameters share a table."""
    kinds: dict[frozenset[str], dict[str, dict[str, str]]] = {}
    for result in found:
        metric = find_metric(run, result.metric)
        points = kinds.setdefault(frozenset(fold_arm(result.params)), {})
        points.setdefault(words.point(result.params), {})[words.heading(metric)] = estimate(result, metric)
    tables = []
    for points in kinds.values():
        names = list(dict.fromkeys(name for cells in points.values() for name in cells))
        for start in range(0, len(names), MAX_COLUMNS):
            columns = names[start : start + MAX_COLUMNS]
            rows = [
                [words.capital(point) or "The whole run", *(cells.get(name, "") for name in columns)]
                for point, cells in points.items()
                if cells.keys() & columns
            ]
            tables.append(markup.table(["", *columns], rows))
    return tables


def differences(found: Mapping[str, Sequence[Any]], sides: tuple[str, str] = ("Before", "After")) -> Markup:
    rows = []
    for key, values in found.items():
        changed = [" ".join(side).strip() for side in zip(*changed_arguments(*values), strict=True)]
        old, new = map(fact_text, changed or values)
        is_long = min(len(old), len(new)) > words.MAX_FACT  # such as a command, in which one flag has changed
        rows.append((words.capital(words.name(key)), *(markup.side_by_side(old, new) if is_long else (old, new))))
    return markup.table(("What differs", *sides), rows, even=True, first="22%")


def verdict_colour(found: Comparison) -> markup.Colour:
    return "red" if found.error or found.failed_checks else markup.VERDICT_COLOURS.get(found.verdict, "gray")


def verdicts(found: Comparison, run: Run) -> Markup:
    rows = []
    for row in found.rows:
        metric = replace(find_metric(run, row.metric), unit=row.unit)  # the run's own may have been converted
        verdict = markup.over(markup.tag(row.verdict, markup.VERDICT_COLOURS.get(row.verdict, "gray")), row.note())
        values = (words.figure(value, metric) for value in (row.baseline, row.candidate))
        rows.append((markup.over(words.heading(metric), messages.of_run(row.at, run)), *values, row.change(), verdict))
    return markup.table(("Metric", "Baseline", "Candidate", "Change", "Verdict"), rows)
