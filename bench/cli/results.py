"""Prints what a run found."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bench.cli.terminal import inert, print_table, tell
from bench.service.records import RunRecord, RunResult
from bench.spec import figures
from bench.spec.display import count, interval, number, point_label
from bench.spec.errors import InputError
from bench.spec.finding import Figure, Results, finding, point
from bench.spec.registry import load_suite
from bench.spec.suite import Metric, Suite
from storage.records import Params


def print_run(run: RunRecord, *, everything: bool = False) -> None:
    """The finding and the headline figures. With `everything`, also every other result and each check."""
    suite, units = _form_of(run), {each.metric: each.unit for each in run.results}

    def metric(name: str, params: Params) -> Metric:
        return (suite and suite.metric(name, params)) or Metric(name, name, units[name], None, None, "", headline=True)

    results, others = Results(run.results, metric), run.conclusions
    if run.results:
        first, others = finding(suite, results, run.conclusions)
        print(inert(first), end="\n\n")
    if not everything:
        _summary(results)
    elif suite:
        _tables(run.results, suite)
    else:
        _whole(run.results)
    for text in others:
        print(inert(text))
    for check in run.checks:
        if everything or not check.passed:
            print(inert(f"Check {'passed' if check.passed else 'FAILED'}: {check.message}"))
    if not everything and (passed := sum(check.passed for check in run.checks)):
        print(f"{count(passed, 'check')} passed.")
    print(end="", flush=True)
    for warning in run.warnings:
        tell(f"Warning: {warning}")


def _form_of(run: RunRecord) -> Suite[Any] | None:
    """The form of its suite that declares most of its metrics. None for a plug-in that only the service has."""
    try:
        suite = load_suite(run.suite)
    except InputError:
        return None
    forms = filter(None, (suite, suite.served))
    return max(forms, key=lambda form: sum(bool(form.metric(each.metric)) for each in run.results))


def _summary(results: Results) -> None:
    """The headline figures that have a value: those of a sweep with a row for each point, and then the others."""
    headlines = results.headlines()
    points = Counter(each.metric for each in headlines)
    metrics = {each.metric: results.metric(each.metric, each.params) for each in headlines}

    def cell(each: Figure) -> str:
        metric = metrics[each.metric]
        value, bounds = figures.figure(each.value, metric), figures.bounds(each.ci_low, each.ci_high, metric)
        return f"{value} ({bounds})" if bounds else value

    swept = [name for name in metrics if points[name] > 1]
    if columns := [name for name in swept if metrics[name].judge] or swept:
        shown = [each for each in headlines if each.metric in columns]
        varying, rows = _varying(shown), dict[str, dict[str, str]]()
        for each in shown:
            at = point({name: value for name, value in each.params.items() if name in varying})
            rows.setdefault(at, {})[each.metric] = cell(each)
        header = ("At", *(figures.heading(metrics[name]) for name in columns))
        print_table(header, [(at, *(cells.get(name, "") for name in columns)) for at, cells in rows.items()])
        print()
    if single := [each for each in headlines if points[each.metric] == 1]:
        lines = [(figures.heading(metrics[each.metric]), cell(each), point(each.params)) for each in single]
        width = 3 if any(each.params for each in single) else 2
        print_table(("Metric", "Value (95% interval)", "At")[:width], [line[:width] for line in lines])
        print()


def _varying(results: Sequence[Figure]) -> set[str]:
    """The parameters in which two results of one metric differ."""
    first = {each.metric: each.params for each in results}
    return {name for each in results for name, _ in each.params.items() ^ first[each.metric].items()}


def _tables(results: Sequence[RunResult], suite: Suite[Any]) -> None:
    in_lines = {metric.name: metric for metric in suite.metrics if metric.along}
    breakdowns = suite.breakdowns if suite.part_columns else ()
    rest = [each for each in results if each.metric not in in_lines]
    _whole([each for each in rest if each.params.keys().isdisjoint(breakdowns)])
    _by_part([each for each in rest if not each.params.keys().isdisjoint(breakdowns)], suite)
    for metric in in_lines.values():
        _along([each for each in results if each.metric == metric.name], metric)


def _whole(results: Sequence[RunResult]) -> None:
    order = list(dict.fromkeys(each.metric for each in results))
    rows = [
        (
            e.metric,
            point_label(e.params),
            number(e.value),
            e.unit,
            interval(e.ci_low, e.ci_high),
            "" if e.n is None else str(e.n),
        )
        for e in sorted(results, key=lambda each: order.index(each.metric))
    ]
    if rows:
        print_table(("metric", "at", "value", "unit", "95% interval", "n"), rows, numeric=(2, 5))


def _by_part(results: Sequence[RunResult], suite: Suite[Any]) -> None:
    """A row for each part, with the suite's main metrics. The JSON has them all."""
    rows: dict[str, dict[str, str]] = {}
    for each in results:
        bounds = interval(each.ci_low, each.ci_high) if each.metric in suite.part_intervals else ""
        cell = f"{number(each.value)} ({bounds})" if bounds else number(each.value)
        rows.setdefault(point_label(each.params), {})[each.metric] = cell
    if columns := [name for name in suite.part_columns if any(name in cells for cells in rows.values())]:
        print()
        print_table(("at", *columns), [(at, *(cells.get(name, "") for name in columns)) for at, cells in rows.items()])


def _along(results: Sequence[RunResult], metric: Metric) -> None:
    """A line for each point, with the metric's values along its parameter."""
    rows: dict[str, list[str]] = {}
    for each in results:
        at = point_label({name: value for name, value in each.params.items() if name != metric.along})
        rows.setdefault(at, []).append(number(None) if each.value is None else f"{each.value:.2f}")
    if rows:
        print()
        print_table(("at", metric.label.lower()), [(at, " ".join(values)) for at, values in rows.items()])
        print()
